"""The driver that applies rules, folds constants, shares equal nodes and drops dead ones."""

from onnxgraft.rewrite.context import RuleBuilder
from onnxgraft.rewrite.rule import Rule, rule

__all__ = ["Rule", "RuleBuilder", "rule"]
