"""Tiny nnet3 networks as text."""

TANH = "<TanhComponent> <Dim> 2 <ValueAvg> [ ] <DerivAvg> [ ] <Count> 0 </TanhComponent>"


def network(output, component=TANH, ivector=False, **nodes):
    """Two columns in; each of `nodes` applies the one `component` to its descriptor."""
    lines = ["<Nnet3> ", "input-node name=input dim=2", *["input-node name=ivector dim=2"] * ivector]
    lines += [f"component-node name={name} component=c input={source}" for name, source in nodes.items()]
    lines += [f"output-node name=output input={output} objective=linear", ""]
    return "\n".join([*lines, "<NumComponents> 1", f"<ComponentName> c {component}", "</Nnet3>", ""])
