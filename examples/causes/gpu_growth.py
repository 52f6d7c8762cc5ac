"""Keeps every batch on the GPU for a later look at the hardest ones. Needs CUDA."""

from common import image_loader, set_up, sgd, small_model, train_step

options = set_up()
model = small_model().cuda()
optimizer = sgd(model)
loader = image_loader(options.steps)
examples = []

for _ in range(options.epochs):
    for images, labels in loader:
        images, labels = images.cuda(), labels.cuda()
        loss = train_step(model, optimizer, images, labels).item()
        examples.append((loss, images))  # the mistake: all are kept, not just the hardest
        if options.mended:
            examples = sorted(examples, key=lambda example: example[0])[-4:]
