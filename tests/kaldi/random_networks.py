"""Random nnet3 configs: every descriptor at any nesting, and every kind of layer that involves time."""

import random

DIM = 6


class RandomNetwork:
    """All nodes in the pool have `DIM` columns, so that any can stand for any other."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = [f"input-node name=input dim={DIM}"]
        self.pool = ["input"]
        self.has_ivector = self.chance(0.4)
        self.xvector = self.chance(0.25) and not self.has_ivector
        self.subsampling = 1 if self.xvector else self.pick(1, 1, 2, 3, 3, 4)
        # Many networks should be able to stream, which a backward layer prevents.
        self.directions = self.pick([-1], [-1], [-1, 1])
        if self.has_ivector:
            self.lines.append(f"input-node name=ivector dim={DIM}")
        layers = [self.dense, self.dense, self.tdnn, self.convolution, self.attention, self.statistics]
        layers += [self.lstm, self.gru, self.recurrence, self.recurrence, self.bypass, self.distribute]
        for _ in range(self.random.randint(1, 4)):
            self.pool.append(self.pick(*layers)())
        last = self.pooled(self.pool[-1], 0, self.pick(6, 30, 10000), 1) if self.xvector else self.source()
        self.lines.append(f"output-node name=output input={last}")

    @property
    def config(self):
        return "\n".join(self.lines) + "\n"

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def fresh(self):
        self.lines.append("")
        return f"n{len(self.lines)}"

    def node(self, kind, source, name=None, **settings):
        name = name or self.fresh()
        words = " ".join(f"{key.replace('_', '-')}={str(value).lower()}" for key, value in settings.items())
        self.lines.append(f"component name={name} type={kind}Component {words}")
        self.lines.append(f"component-node name={name} component={name} input={source}")
        return name

    def columns(self, source, start, dim, name=None):
        name = name or self.fresh()
        self.lines.append(f"dim-range-node name={name} input-node={source} dim-offset={start} dim={dim}")
        return name

    def affine(self, source, width, dim=DIM):
        return self.node("NaturalGradientAffine", source, input_dim=width, output_dim=dim, bias_stddev=0.5)

    # Descriptors

    def moved(self, name, depth):
        """One node, read at another time."""
        if depth == 0 or self.chance(0.3):
            return name
        inner = self.moved(name, depth - 1)
        others = [self.moved(self.pick(*self.pool), depth - 1) for _ in range(self.pick(1, 2))]
        return self.pick(
            *[f"Offset({inner}, {self.random.randint(-4, 4)})"] * 8,
            f"Round({inner}, {self.pick(2, 3, 4)})",
            f"Switch({inner}, {', '.join(others)})",
        )

    def source(self, depth=3, name=None):
        """A descriptor of `DIM` columns that needs the newest node, or `name`."""
        name = name or self.pool[-1]
        if depth == 0 or self.chance(0.4):
            return self.moved(name, depth)
        a, b = self.source(depth - 1, name), self.source(depth - 1, self.pick(*self.pool))
        # Kaldi allows a node only one scale in a descriptor, and Const only near its top.
        if self.chance(0.15):
            return f"Sum(Scale({self.pick(0.5, -1, 2)}, {self.node('NoOp', b, dim=DIM)}), {a})"
        if self.chance(0.15):
            return self.node("NoOp", f"Sum(Const({self.pick(0.5, -1)}, {DIM}), {a})", dim=DIM)
        return self.pick(
            f"Sum({a}, {b})",
            f"Sum({a}, IfDefined({b}))",
            f"Sum({a}, IfDefined(ReplaceIndex({b}, t, {self.random.randint(-2, 6)})))" if self.chance(0.3) else a,
            f"Failover({b}, {a})",
            f"Offset({a}, {self.random.randint(-3, 3)})",
            f"Round({a}, {self.pick(2, 3)})" if self.chance(0.3) else a,
        )

    def spliced(self, *more):
        """Several descriptors side by side, and their width."""
        parts = [self.source(), *more]
        for _ in range(self.pick(0, 1, 2)):
            part = self.source(2, self.pick(*self.pool))
            parts.append(f"IfDefined({part})" if self.chance(0.3) else part)
        if self.has_ivector and self.chance(0.6):
            parts.append("ReplaceIndex(ivector, t, 0)")
        self.random.shuffle(parts)
        return f"Append({', '.join(parts)})", DIM * len(parts)

    # Layers

    def activated(self, x):
        for _ in range(self.pick(1, 2, 3)):
            kind, settings = self.pick(
                *[("RectifiedLinear", {})] * 2,
                ("Tanh", {}),
                ("Sigmoid", {}),
                ("BatchNorm", {"block_dim": self.pick(DIM, 3), "target_rms": 0.8}),
                ("PerElementScale", {"param_mean": 0.3, "param_stddev": 0.8}),
                ("PerElementOffset", {"param_stddev": 0.5}),
                ("Dropout", {"dropout_proportion": 0.2}),
                ("LogSoftmax", {}),
            )
            x = self.node(kind, x, dim=DIM, **settings)
        return x

    def dense(self):
        return self.activated(self.affine(*self.spliced()))

    def offsets(self):
        return sorted(self.random.sample(range(-4, 5), self.pick(1, 2, 3)))

    def tdnn(self, source=None):
        x, width = source or self.source(), DIM
        for dim in (self.pick(2, 3, DIM), DIM):
            offsets = ",".join(map(str, self.offsets()))
            x, width = self.node("Tdnn", x, input_dim=width, output_dim=dim, time_offsets=offsets), dim
        return self.activated(x)

    def bypass(self):
        return self.node("NoOp", f"Sum(Scale(0.66, {self.pool[-1]}), {self.tdnn(self.pool[-1])})", dim=DIM)

    def convolution(self):
        times = self.offsets()
        required = sorted(self.random.sample(times, self.random.randint(1, len(times))))
        step, height = self.pick((1, 3), (2, 2))
        settings = {"time_offsets": ",".join(map(str, times)), "required_time_offsets": ",".join(map(str, required))}
        settings |= {"height_in": 3, "height_out": height, "height_subsample_out": step, "height_offsets": "-1,0,1"}
        y = self.node(
            "TimeHeightConvolution", self.source(), num_filters_in=2, num_filters_out=DIM // height, **settings
        )
        return self.activated(y)

    def attention(self):
        left, right, heads, weights = self.pick(1, 2, 3), self.pick(0, 1, 2), self.pick(1, 2), self.chance(0.5)
        span = left + 1 + right
        x = self.affine(*self.spliced(), heads * (7 + span))
        settings = {"num_left_inputs": left, "num_left_inputs_required": self.random.randint(0, left)}
        settings |= {"num_right_inputs": right, "num_right_inputs_required": self.random.randint(0, right)}
        settings |= {"num_heads": heads, "time_stride": self.pick(1, 2, 3), "output_context": weights}
        y = self.node("RestrictedAttention", x, key_dim=2, value_dim=3, **settings)
        return self.affine(y, heads * (3 + span * weights))

    def pooled(self, x, left, right, period):
        step, variance, logs = self.pick(1, period), self.chance(0.7), self.pick(0, 1)
        width = DIM * (1 + variance)
        settings = {"input_period": step, "output_period": period, "include_variance": variance}
        y = self.node("StatisticsExtraction", x, input_dim=DIM, **settings)
        settings = {"left_context": left * period, "right_context": right * period, "input_period": period}
        # The root of a variance near zero would magnify Kaldi's own rounding.
        settings |= {"output_stddevs": variance, "num_log_count_features": logs, "variance_floor": 0.05}
        y = self.node("StatisticsPooling", y, input_dim=width + 1, **settings)
        return self.affine(f"Round({y}, {period})", width + logs)

    def statistics(self):
        y = self.pooled(self.source(1), self.pick(1, 3, 20), self.pick(0, 2, 20), self.pick(1, 2, 3))
        return self.affine(*self.spliced(f"IfDefined({y})" if self.chance(0.3) else y))

    def distribute(self):
        y = self.node("Distribute", self.source(), input_dim=DIM, output_dim=DIM // 2)
        y = self.affine(f"Append({y}, Offset({y}, {self.pick(-1, 0, 1)}))", DIM)
        return self.affine(f"Append({y}, Offset({y}, 0, 1), ReplaceIndex({y}, x, 1))", 3 * DIM)

    def delay(self):
        return self.pick(*self.directions) * self.pick(1, 2, 3, 3, 4)

    def lstm(self):
        c, r, delay = self.fresh(), self.fresh(), self.delay()
        gates = self.affine(*self.spliced(f"IfDefined(Offset({r}, {delay}))"), 4 * DIM)
        cell = self.node("LstmNonlinearity", f"Append({gates}, IfDefined(Offset({c}, {delay})))", cell_dim=DIM)
        y = self.affine(self.columns(cell, DIM, DIM), DIM)
        both = f"Append({self.columns(cell, 0, DIM)}, {y})"
        state = self.node("BackpropTruncation", both, dim=2 * DIM, scale=0.9, recurrence_interval=abs(delay))
        self.columns(state, 0, DIM, c)
        self.columns(state, DIM, DIM, r)
        return y

    def gru(self):
        c = self.fresh()
        old = f"IfDefined(Offset({c}, {self.delay()}))"
        z, r = (self.node("Sigmoid", self.affine(*self.spliced(old)), dim=DIM) for _ in "zr")
        u = self.affine(*self.spliced())
        if self.chance(0.5):
            cell = self.node("GruNonlinearity", f"Append({z}, {r}, {u}, {old})", cell_dim=DIM, recurrent_dim=DIM)
        else:
            cell = self.node("OutputGruNonlinearity", f"Append({z}, {u}, {old})", cell_dim=DIM)
        return self.columns(cell, DIM, DIM, c)

    def recurrence(self):
        """Two layers on a cycle, with several delays, and perhaps a step the other way between them."""
        name, sign, inner = self.fresh(), self.pick(*self.directions), self.pick(0, 0, 1, -1)

        def past():
            delay = sign * self.random.randint(2 + (sign > 0), 5)
            old = f"Offset({name}, {delay})"
            return self.pick(
                *[f"IfDefined({old})"] * 4,
                f"IfDefined(Offset(Round({name}, 2), {delay}))",
                f"IfDefined(Switch({old}, Offset({name}, {delay + sign})))",
                f"IfDefined(Sum({old}, {self.source(1)}))",
                f"Failover({old}, {self.source(1)})",
            )

        first = self.node("Tanh", self.affine(*self.spliced(*(past() for _ in range(self.pick(1, 2))))), dim=DIM)
        self.node("Tanh", self.affine(f"Append(Offset({first}, {inner}), {self.source(1)})", 2 * DIM), name, dim=DIM)
        return self.pick(name, name, first)
