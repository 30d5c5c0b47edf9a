"""Seeded random prototxts that use every stock layer and every way of connecting them.

Shapes are followed here only so that most nets are valid. Real Caffe says what each computes.
"""

import random
from math import prod

STAGE = '"a"'


def fields(**values):
    """Prototxt fields. A list repeats its field, and None leaves it out."""
    pairs = [
        (name, each)
        for name, value in values.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None
    ]
    return " ".join(f"{name}: {str(v).lower() if isinstance(v, bool) else v}" for name, v in pairs)


def block(**values):
    return f"{{ {fields(**values)} }}"


def quoted(names):
    return [f'"{name}"' for name in names]


class RandomNet:
    """Each method in capitals takes a bottom, and adds a layer if it suits that bottom."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.shapes = {"x": (rng.randint(1, 2), rng.choice([2, 4]), *rng.sample(range(5, 10), 2))}
        self.read, self.names, self.lines = set(), [], []
        if self.chance(0.3):
            self.lines.append(f"state {block(level=self.maybe(1), stage=self.maybe(STAGE))}")
        shape = block(dim=list(self.shapes["x"]))
        if self.chance(0.5):
            self.lines.append(f'input: "x" input_shape {shape}')
        else:
            ignored = self.maybe(block(scale=0.5, crop_size=3, mean_value=9))
            settings = fields(input_param=block(shape=shape), transform_param=ignored)
            self.lines.append(f'layer {{ name: "x" type: "Input" top: "x" {settings} }}')
        kinds = [name for name in vars(RandomNet) if name[0].isupper()]
        kinds += ["Convolution", "Convolution", "Split", "Flatten", "ReLU", "Scale", "Power"]
        count = rng.randint(3, 12)
        while len(self.names) < count:
            blobs = list(self.shapes)
            getattr(self, rng.choice(kinds))(rng.choice(blobs[-2:] if self.chance(0.6) else blobs))
        self.text = "\n".join(self.lines)

    def chance(self, share):
        return self.rng.random() < share

    def maybe(self, *values):
        return self.rng.choice(values) if self.chance(0.5) else None

    def axis(self, x):
        """An axis of a blob, and one of its two spellings."""
        rank = len(self.shapes[x])
        axis = self.rng.randrange(rank)
        return axis, axis - rank if self.chance(0.3) else axis

    def filler(self):
        if self.chance(0.05):
            return block(type='"gaussian"')
        return self.maybe(block(value=0.3), block(type='"constant"', value=-0.2), "{}")

    def like(self, shape):
        """Some blob of this shape, or a new DummyData one."""
        alike = [name for name in self.shapes if self.shapes[name] == shape]
        if alike and self.chance(0.85):
            return self.rng.choice(alike)
        stated = {"shape": block(dim=list(shape))}
        if len(shape) == 4 and self.chance(0.5):
            stated = dict(zip(["num", "channels", "height", "width"], shape, strict=True))
        settings = block(data_filler=self.filler(), **stated)
        return self.add("DummyData", [], [shape], dummy_data_param=settings)[0]

    def weights(self, kind, *shapes):
        """Fields that share a layer's blobs with others of their size, or state their numbers."""
        if self.chance(0.1):
            low = 0.2 if kind == "BatchNorm" else -0.5
            data = [[round(self.rng.uniform(low, 0.5), 3) for _ in range(prod(s))] for s in shapes]
            pairs = zip(shapes, data, strict=True)
            stated = [block(shape=block(dim=list(s)), data=values) for s, values in pairs]
        else:
            stated = None
        if not self.chance(0.6):
            return {"blobs": stated, "param": self.maybe([block(lr_mult=0) for _ in shapes])}
        # A variance must stay positive, so BatchNorm shares only with its own kind.
        family = "bn" if kind == "BatchNorm" else "w"
        names = quoted(f"{family}{prod(shape)}" for shape in shapes)
        return {"blobs": stated, "param": [block(name=n, share_mode="PERMISSIVE") for n in names]}

    def add(self, kind, bottoms, shapes, in_place=0.01, **settings):
        name = f"{kind}{len(self.names)}"
        tops = [f"{name}_{index}" for index in range(len(shapes))]
        # Caffe refuses to work in place on a blob that has another reader, so that stays rare.
        if bottoms and self.chance(0.01 if bottoms[0] in self.read else in_place):
            tops[0] = bottoms[0]
        namesakes = [each for each in self.names if each.rstrip("0123456789") == kind]
        if namesakes and self.chance(0.15):
            name = self.rng.choice(namesakes)
        ends = fields(name=f'"{name}"', bottom=quoted(bottoms), top=quoted(tops))
        rule = ""
        if self.chance(0.1):  # two layers, of which the rule keeps one
            stage = self.maybe(STAGE)
            rule = block(
                phase=self.maybe("TEST", "TEST", "TRAIN"),
                min_level=self.maybe(0, 1),
                max_level=self.maybe(0, -1, 1),
                **{self.rng.choice(["stage", "not_stage"]): stage},
            )
            other = f'type: "{kind}" {fields(**settings)}'
            if len(bottoms) == 1 and shapes == [self.shapes[bottoms[0]]]:
                other = 'type: "TanH"'
            self.lines.append(f"layer {{ {ends} {other} exclude {rule} }}")
            rule = f"include {rule}"
        self.lines.append(f'layer {{ {ends} type: "{kind}" {fields(**settings)} {rule} }}')
        self.names.append(name)
        self.read = self.read.union(bottoms).difference(tops)
        self.shapes.update(zip(tops, shapes, strict=True))
        return tops

    def each_cell(self, kind, x, **settings):
        self.add(kind, [x], [self.shapes[x]], in_place=0.7, **settings)

    def Convolution(self, x, kind="Convolution"):
        if len(self.shapes[x]) < 3:
            return
        rng, (batch, channels, *sizes) = self.rng, self.shapes[x]
        group = 2 if channels % 2 == 0 and self.chance(0.3) else 1
        outputs, bias = rng.choice([2, 4]), self.chance(0.7)
        kernel = [rng.randint(1, 4)] * len(sizes) if self.chance(0.7) else None
        kernel = kernel or [rng.randint(1, 3) for _ in sizes]
        stride, pad, dilation = rng.choice([1, 1, 2]), rng.randint(0, 1), rng.choice([1, 1, 1, 2])
        spans = [(n, dilation * (k - 1) + 1) for n, k in zip(sizes, kernel, strict=True)]
        if kind == "Convolution":
            made = [(n + 2 * pad - span) // stride + 1 for n, span in spans]
            shapes = [(outputs, channels // group, *kernel)]
        else:
            made = [(n - 1) * stride + span - 2 * pad for n, span in spans]
            shapes = [(channels, outputs // group, *kernel)]
        if not 0 < min(made) <= max(made) < 30:
            return
        stated = {"kernel_size": kernel}
        if len(sizes) == 2 and self.chance(0.3):
            stated = {"kernel_h": kernel[0], "kernel_w": kernel[1]}
        bilinear = len(sizes) == 2 and kernel[0] == kernel[1] and self.chance(0.5)
        settings = block(
            num_output=outputs,
            group=group,
            bias_term=bias,
            stride=stride,
            pad=pad,
            dilation=dilation,
            axis=self.maybe(1, -1 - len(sizes)),
            engine=self.maybe("CAFFE"),
            weight_filler=block(type='"bilinear"') if bilinear else self.filler(),
            bias_filler=self.filler(),
            **stated,
        )
        bottoms = [x, self.like(self.shapes[x])] if self.chance(0.1) else [x]
        weights = self.weights(kind, *shapes, *([(outputs,)] if bias else []))
        tops = [(batch, outputs, *made) for _ in bottoms]
        self.add(kind, bottoms, tops, convolution_param=settings, **weights)

    def Deconvolution(self, x):
        self.Convolution(x, "Deconvolution")

    def Pooling(self, x):
        if len(self.shapes[x]) != 4:
            return
        rng, sizes = self.rng, self.shapes[x][2:]
        kind, kernel = rng.choice(["MAX", "AVE"]), rng.randint(2, 3)
        stride, pad = rng.randint(1, 2), rng.randint(0, 1)
        if self.chance(0.2) or min(sizes) < kernel:
            made, settings = [1, 1], block(pool=kind, global_pooling=True)
        else:
            made = [-(-(n + 2 * pad - kernel) // stride) + 1 for n in sizes]
            pairs = zip(made, sizes, strict=True)
            made = [m - 1 if pad and (m - 1) * stride >= n + pad else m for m, n in pairs]
            settings = block(pool=kind, kernel_size=kernel, stride=stride, pad=pad)
        tops = range(2 if kind == "MAX" and self.chance(0.1) else 1)
        shape = (*self.shapes[x][:2], *made)
        self.add("Pooling", [x], [shape for _ in tops], pooling_param=settings)

    def InnerProduct(self, x):
        (axis, spelt), transpose, bias = self.axis(x), self.chance(0.3), self.chance(0.7)
        matrix = (4, prod(self.shapes[x][axis:]))
        if matrix[1] > 500:
            return
        shapes = [matrix[::-1] if transpose else matrix, *([(4,)] if bias else [])]
        settings = block(
            num_output=4,
            axis=spelt,
            transpose=transpose,
            bias_term=bias,
            weight_filler=self.filler(),
            bias_filler=self.filler(),
        )
        weights, top = self.weights("InnerProduct", *shapes), (*self.shapes[x][:axis], 4)
        self.add("InnerProduct", [x], [top], inner_product_param=settings, **weights)

    def ReLU(self, x):
        settings = block(negative_slope=self.maybe(0.1, -0.5))
        self.each_cell("ReLU", x, relu_param=settings, propagate_down=self.maybe(False))

    def PReLU(self, x):
        if 1 < len(self.shapes[x]) < 5:
            shared = self.chance(0.3)
            weights = self.weights("PReLU", () if shared else self.shapes[x][1:2])
            settings = block(channel_shared=shared, filler=self.filler())
            self.each_cell("PReLU", x, prelu_param=settings, **weights)

    def ELU(self, x):
        self.each_cell("ELU", x, elu_param=block(alpha=self.maybe(0.5, 0)))

    def Sigmoid(self, x):
        self.each_cell("Sigmoid", x, relu_param=self.maybe(block(negative_slope=2)))

    def TanH(self, x):
        self.each_cell("TanH", x)

    def AbsVal(self, x):
        self.add("AbsVal", [x], [self.shapes[x]])

    def Power(self, x):
        settings = block(
            power=self.maybe(2, 0, 1), scale=self.maybe(0.5, -1, 0), shift=self.maybe(1)
        )
        self.each_cell("Power", x, power_param=settings)

    def Dropout(self, x):
        phase = "TRAIN" if self.chance(0.03) else None
        self.each_cell("Dropout", x, dropout_param=block(dropout_ratio=0.3), phase=phase)

    def Softmax(self, x):
        self.each_cell("Softmax", x, softmax_param=block(axis=self.axis(x)[1]))

    def BatchNorm(self, x):
        channels = self.shapes[x][1:2]
        if not channels:
            return
        settings = block(eps=self.rng.choice([0.01, 0.5]), use_global_stats=self.maybe(True, False))
        weights = self.weights("BatchNorm", channels, channels, (1,))
        phase = self.maybe("TRAIN", "TEST")
        self.each_cell("BatchNorm", x, batch_norm_param=settings, phase=phase, **weights)

    def Scale(self, x, kind="Scale"):
        axis, spelt = self.axis(x)
        count = self.rng.randint(-1, len(self.shapes[x]) - axis)
        shape = self.shapes[x][axis : None if count < 0 else axis + count]
        bottoms = [x, self.like(shape)] if shape and self.chance(0.25) else [x]
        shapes = [] if bottoms[1:] else [shape]
        settings = {"axis": spelt, "num_axes": count, "filler": self.filler()}
        if kind == "Scale" and self.chance(0.5):
            settings |= {"bias_term": True, "bias_filler": self.filler()}
            shapes.append(shape)
        extra = {f"{kind.lower()}_param": block(**settings), **self.weights(kind, *shapes)}
        self.add(kind, bottoms, [self.shapes[x]], in_place=0.7, **extra)

    def Bias(self, x):
        self.Scale(x, "Bias")

    def LRN(self, x):
        if len(self.shapes[x]) == 4:
            settings = block(
                local_size=self.maybe(1, 3),
                alpha=self.maybe(0.3),
                beta=self.maybe(0.5),
                k=self.maybe(2),
                norm_region=self.maybe("WITHIN_CHANNEL"),
            )
            self.add("LRN", [x], [self.shapes[x]], lrn_param=settings)

    def Eltwise(self, x):
        bottoms = [x, *(self.like(self.shapes[x]) for _ in range(self.rng.randint(1, 2)))]
        operation = self.maybe("PROD", "MAX")
        factors = self.maybe([self.rng.choice([1, -1, 0.5]) for _ in bottoms])
        settings = block(operation=operation, coeff=None if operation == "PROD" else factors)
        in_place = 0.1 if x not in bottoms[1:] else 0
        self.add("Eltwise", bottoms, [self.shapes[x]], in_place, eltwise_param=settings)

    def Concat(self, x):
        (axis, spelt), shape = self.axis(x), list(self.shapes[x])
        bottoms = [x, *(self.like(self.shapes[x]) for _ in range(self.rng.randint(0, 1)))]
        shape[axis] *= len(bottoms)
        settings = block(concat_dim=axis) if self.chance(0.3) else block(axis=spelt)
        self.add("Concat", bottoms, [tuple(shape)], concat_param=settings)

    def Slice(self, x):
        (axis, spelt), shape = self.axis(x), self.shapes[x]
        size, point = shape[axis], None
        parts = [size // 2] * 2 if size % 2 == 0 and self.chance(0.5) else [size]
        if size > 1 and self.chance(0.4):
            point = self.rng.randrange(1, size)
            parts = [point, size - point]
        tops = [(*shape[:axis], part, *shape[axis + 1 :]) for part in parts]
        where = {"slice_dim": axis} if self.chance(0.3) else {"axis": spelt}
        self.add("Slice", [x], tops, slice_param=block(slice_point=point, **where))

    def Split(self, x):
        self.add("Split", [x], [self.shapes[x] for _ in range(self.rng.randint(1, 3))])

    def Crop(self, x):
        (axis, spelt), shape = self.axis(x), self.shapes[x]
        kept = (*shape[:axis], *(self.rng.randint(-(-n // 2), n) for n in shape[axis:]))
        offsets = [self.rng.randint(0, n - m) for n, m in zip(shape, kept, strict=True)][axis:]
        settings = block(axis=spelt, offset=self.maybe(offsets, min(offsets)))
        self.add("Crop", [x, self.like(kept)], [kept], crop_param=settings)

    def Flatten(self, x):
        (axis, spelt), shape = self.axis(x), self.shapes[x]
        last = self.rng.randrange(axis, len(shape))
        top = (*shape[:axis], prod(shape[axis : last + 1]), *shape[last + 1 :])
        self.add("Flatten", [x], [top], flatten_param=block(axis=spelt, end_axis=last))

    def Reshape(self, x):
        shape = self.shapes[x]
        first = self.rng.randint(0, len(shape))
        stop = self.rng.randint(first, len(shape))
        part = list(shape[first:stop][::-1]) or [1]
        top = (*shape[:first], *part, *shape[stop:])
        if stop > first and part[0] == shape[first]:
            part[0] = 0
        elif self.chance(0.5):
            part[-1] = -1
        settings = block(
            shape=block(dim=part),
            axis=self.rng.choice([first, first - len(shape) - 1]),
            num_axes=-1 if stop == len(shape) and self.chance(0.5) else stop - first,
        )
        if len(top) <= 5:
            self.add("Reshape", [x], [top], reshape_param=settings)

    def EuclideanLoss(self, x):
        if self.chance(0.3) and len(self.shapes[x]) < 5:
            (top,) = self.add("EuclideanLoss", [x, self.like(self.shapes[x])], [()], in_place=0)
            del self.shapes[top]
            if self.chance(0.1):
                self.lines.append(f'layer {{ type: "TanH" bottom: "{top}" top: "after_{top}" }}')
