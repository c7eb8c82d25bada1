"""A small network for small grey images."""

from torch import Tensor, nn

from nesy.errors import InputError


class ImageNetwork(nn.Module):
    """From `[batch, height, width]`, with pixels from 0 to 1, to `[batch, logits]`."""

    def __init__(self, *, height: int, width: int, logits: int) -> None:
        super().__init__()
        self.options = {"height": height, "width": width, "logits": logits}
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * ((height + 1) // 2) * ((width + 1) // 2), 128),
            nn.ReLU(),
            nn.Linear(128, logits),
        )

    def forward(self, images: Tensor) -> Tensor:
        shape = [self.options["height"], self.options["width"]]
        if list(images.shape[1:]) != shape:
            raise InputError(f"Expected images of shape {shape}, but got {list(images.shape[1:])}.")
        if images.is_cpu and (outside := ~((images >= 0) & (images <= 1))).any():
            raise InputError(
                f"Pixels lie from 0 to 1, but one is {float(images[outside][0]):g}. Divide the "
                "images by their brightest possible value."
            )
        return self.layers(4 * images[:, None] - 1)
