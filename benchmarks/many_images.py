"""Time `diff` on 1,000 photos: python benchmarks/many_images.py [MODEL]

The peer only decodes them and runs both models, in onnxruntime with its default settings. MODEL
is one of onnx's own classifiers, with seeded weights. Exits 1 if a ratio is over its bound.
"""

import sys
import tempfile
from pathlib import Path

from measure import convcheck, in_turns, python, seconds

COUNT, FEW = 1000, 10
MOST_TIME, MOST_MEMORY = 1.5, 1.1

# In a process of its own, since a child's peak memory starts from its parent's.
PREPARE = """
import sys, numpy, onnx
from PIL import Image
sys.path.insert(0, {here!r})
from make_models import classifier
model = classifier({name!r})
onnx.save(model, {source!r})
for node in model.graph.node:  # a faithful port that rounds at other places
    if node.op_type == "Conv":
        weights = next(x for x in model.graph.initializer if x.name == node.input[1])
        nudged = numpy.nextafter(onnx.numpy_helper.to_array(weights), numpy.float32(1))
        weights.CopyFrom(onnx.numpy_helper.from_array(nudged, weights.name))
onnx.save(model, {port!r})
rng = numpy.random.default_rng(0)
for at in range({count}):
    image = Image.fromarray(rng.integers(0, 256, (48, 64, 3), numpy.uint8)).resize((500, 375))
    for folder in [{many!r}, {few!r}][: 2 if at < {some} else 1]:
        image.save(f"{{folder}}/{{at:04}}.jpg", quality=90)
"""
PEER = """
import pathlib, numpy, onnxruntime
from PIL import Image
options = onnxruntime.SessionOptions()
# Otherwise the idle session's threads take the other's cores, which would flatter convcheck.
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
sessions = [onnxruntime.InferenceSession(path, options) for path in ({source!r}, {port!r})]
for path in sorted(pathlib.Path({many!r}).iterdir()):
    image = Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
    x = (numpy.asarray(image, numpy.float32) / 255).transpose(2, 0, 1)[None].copy()
    for session in sessions:
        session.run(None, {{session.get_inputs()[0].name: x}})
"""


def main(name="squeezenet"):
    with tempfile.TemporaryDirectory() as folder:
        paths = {each: f"{folder}/{each}" for each in ("many", "few")}
        for path in paths.values():
            Path(path).mkdir()
        paths |= {each: f"{folder}/{each}.onnx" for each in ("source", "port")}
        here = str(Path(__file__).parent)
        seconds(python(PREPARE.format(here=here, name=name, count=COUNT, some=FEW, **paths)))
        diff = convcheck("diff", paths["source"], paths["port"], "--data")
        many, few, peer = in_turns(
            [*diff, paths["many"]], [*diff, paths["few"]], python(PEER.format(**paths))
        )
    time, memory = many[0] / peer[0], many[1] / few[1]
    print(f"time: {many[0]:.1f} s against {peer[0]:.1f} s to decode and run, {time:.2f}x")
    print(f"memory: {many[1]:.0f} MB against {few[1]:.0f} MB for {FEW} images, {memory:.2f}x")
    return time > MOST_TIME or memory > MOST_MEMORY


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
