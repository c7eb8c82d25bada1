"""Text and images, through a pretrained backbone."""
