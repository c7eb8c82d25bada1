"""Learn rules behind your own network, then prove something about them.

Two noisy sensors see a traffic light, and a third sees the road. The labels say what a careful
driver did. The rules come out as text, and the proof covers every reading of the concepts.
"""

import torch

import nesy

torch.manual_seed(0)
vocabulary = nesy.Vocabulary({"light": ["red", "amber", "green"], "pedestrian": bool, "rain": bool})
light, pedestrian, rain = torch.randint(3, (1000,)), *torch.randint(2, (2, 1000))
sensors = torch.stack([light == 0, light == 2, pedestrian, rain], dim=1) + torch.randn(1000, 4) / 8
concepts = {"light": light, "pedestrian": pedestrian, "rain": rain}
labels = {"action": ((light == 2) & (pedestrian == 0)).long()}

backbone = torch.nn.Linear(4, vocabulary.width)
head = nesy.nn.CMR(vocabulary, {"action": ["stop", "go"]}, selector="concepts")
optimizer = torch.optim.Adam([*backbone.parameters(), *head.parameters()], lr=0.02)
for _ in range(200):
    optimizer.zero_grad()
    head.loss(backbone(sensors), labels, concepts=concepts).mean().backward()
    optimizer.step()

theory = head.without_selector(backbone(sensors), labels, concepts=concepts)
model = nesy.nn.ConceptModel(backbone, nesy.nn.RuleLayer(theory))
print(model.reasoner.rules)
print(f"accuracy {(model.predict(sensors)['action'] == labels['action']).float().mean():.1%}")

[verdict] = nesy.verify(model, "property safe: pedestrian or light = red -> action = stop.")
print(verdict)
assert verdict.proved
