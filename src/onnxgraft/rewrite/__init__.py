"""The driver that applies rules, folds constants, and removes common subexpressions and dead code."""

from onnxgraft.rewrite.rule import Kind, Rule, fusion, rule, simplification
from onnxgraft.rewrite.rule_builder import RuleBuilder

__all__ = ["Kind", "Rule", "RuleBuilder", "fusion", "rule", "simplification"]
