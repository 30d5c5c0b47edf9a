"""A Caffe net's text, and its weights."""

import caffe_files
from models import normal

from fuzz_targets.target import Target, check

NET = (
    caffe_files.header(1, 3, 9, 9)
    + caffe_files.conv("c", "x")
    + caffe_files.layer("bn", "BatchNorm", "c", top="c")
    + caffe_files.layer("s", "Scale", "c", "scale_param { axis: 1 num_axes: 1 }")
    + caffe_files.pool("p", "s", "pool: AVE kernel_h: 3 kernel_w: 2 stride: 2 pad: 1")
    + caffe_files.layer("crop", "Crop", "s,p", "crop_param { offset: 1 }")
    + caffe_files.layer("r", "Reshape", "crop", "reshape_param { shape { dim: 0 dim: -1 } }")
    + caffe_files.layer("fc", "InnerProduct", "r", "inner_product_param { num_output: 50 }")
)
WEIGHTS = {"c": [normal(2, 3, 3, 3), normal(2)], "bn": [normal(2), normal(2) ** 2, normal(1)]}
WEIGHTS |= {"s": [normal(2)], "fc": [normal(50, 24), normal(50)]}


def prototxt(data, folder):
    (folder / "text.prototxt").write_bytes(data)
    check(folder / "text.prototxt")


def caffemodel(data, folder):
    (folder / "net.prototxt").write_text(NET)
    (folder / "net.caffemodel").write_bytes(data)
    check(folder / "net.prototxt")


TARGETS = [
    Target(prototxt, lambda _: [NET.encode()]),
    Target(caffemodel, lambda _: [caffe_files.caffemodel(WEIGHTS)]),
]
