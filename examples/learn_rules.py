"""Learn rules behind your own network, in your own loop, then prove something about them.

Two noisy sensors see a traffic light, and two see the road. The labels say what a careful driver
did. The rules come out as text, and the proof covers every reading of the concepts.
"""

import torch

import nesy

torch.manual_seed(0)
vocabulary = nesy.Vocabulary({"light": ["red", "amber", "green"], "pedestrian": bool, "rain": bool})
light, pedestrian, rain = torch.randint(3, (1000,)), *torch.randint(2, (2, 1000))
sensors = torch.stack([light == 0, light == 2, pedestrian, rain], dim=1) + torch.randn(1000, 4) / 8
concepts = {"light": light, "pedestrian": pedestrian, "rain": rain}
labels = {"action": ((light == 2) & (pedestrian == 0)).long()}


class Driver(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.eyes = torch.nn.Linear(4, vocabulary.width)
        self.head = nesy.nn.CMR(vocabulary, {"action": ["stop", "go"]})


driver = Driver()
optimizer = torch.optim.Adam(driver.parameters(), lr=0.02)
for _ in range(200):
    optimizer.zero_grad()
    driver.head.loss(driver.eyes(sensors), labels, concepts=concepts).mean().backward()
    optimizer.step()

seen = driver.eyes(sensors)
driver.head.extract(seen, labels, concepts=concepts)
print(driver.head.rules)
print(f"accuracy {(driver.head.predict(seen)['action'] == labels['action']).float().mean():.1%}")

[verdict] = nesy.verify(driver.head, "property safe: pedestrian or light = red -> action = stop.")
print(verdict)
assert verdict.proved
