"""Syntax trees of the expressions in a formula. They are Python's nodes, but are never compiled or run.

Python's own parser has no place for R's order of operators, in which `2 * t %% 7` is `2 * (t %% 7)`.
"""

import ast
import copy
from collections.abc import Sequence
from typing import Any

from jaxcount.errors import InputError
from jaxcount.model.syntax import CONSTANTS, is_name, is_number, is_plain_name, join_tokens, may_be_constant

MAX_EXPRESSION_NODES = 150

COMPARISONS = {"==": ast.Eq, "!=": ast.NotEq, "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE}
_ARITHMETIC = {
    "+": ast.Add,
    "-": ast.Sub,
    "*": ast.Mult,
    "/": ast.Div,
    "%": ast.Mod,
    "^": ast.Pow,
    "**": ast.Pow,
}
_LOGIC = {"&": ast.And, "|": ast.Or}
# Python lacks these, so a tree holds them as calls.
_INFIX = ("%in%", "%%", "%/%", ":")
_TRUTHS = {"TRUE": True, "True": True, "FALSE": False, "False": False}

# From the loosest binding to the tightest.
_ORDER = ("|", "&", "not", " ".join(COMPARISONS), "+ -", "* / %", "%in% %% %/%", ":", "sign", "^ **")
_STRENGTH = {symbol: strength for strength, symbols in enumerate(_ORDER) for symbol in symbols.split()}
_PREFIXES = {"!": (ast.Not, "not"), "-": (ast.USub, "sign"), "+": (ast.UAdd, "sign")}


def parse_expression(tokens: Sequence[str]) -> ast.expr:
    """A name may be dotted, backquoted or a Python keyword."""
    reader = _Reader(tokens)
    tree = reader.expression()
    reader.expect("")
    if sum(isinstance(node, ast.expr) for node in ast.walk(tree)) > MAX_EXPRESSION_NODES:
        raise _too_long()
    return tree


def label_of(node: ast.expr) -> str:
    """One spelling for an expression, however it was spaced. Columns and saved constants are named by it."""
    if any(function_name(part) in _INFIX or getattr(part, "kind", None) for part in ast.walk(node)):
        node = _Respelling().visit(copy.deepcopy(node))
    return ast.unparse(node)


def column_name(node: ast.Name) -> str:
    return node.id.strip("`")


def function_name(node: ast.AST) -> str | None:
    """The function that a node calls, if it calls one by name. `np.log` is `log`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id.removeprefix("np.")
    return None


def _too_long() -> InputError:
    return InputError(
        f"one expression has more than {MAX_EXPRESSION_NODES} parts. Compute it as a column of the data."
    )


class _Reader:
    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens, self.position, self.depth = list(tokens), 0, 0

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.position + ahead] if self.position + ahead < len(self.tokens) else ""

    def take(self) -> str:
        self.position += 1
        return self.peek(-1)

    def expect(self, token: str) -> None:
        if self.take() != token:
            raise self.unreadable()

    def unreadable(self, remedy: str | None = None) -> InputError:
        usual = "Check its operators and commas, and put a column name that has spaces in backquotes."
        return InputError(f"cannot read `{' '.join(self.tokens)}`. {remedy or usual}")

    def expression(self, weakest: int = 0) -> ast.expr:
        """Reads on until an operator binds more loosely than `weakest`."""
        self.depth += 1
        if self.depth > MAX_EXPRESSION_NODES:
            raise _too_long()
        left, last = self.operand(), ""
        while not is_name(symbol := self.peek()) and (strength := _STRENGTH.get(symbol, -1)) >= weakest:
            self.take()
            # Powers group from the right, and their exponents may have a sign.
            right = self.expression(_STRENGTH["sign"] if symbol in ("^", "**") else strength + 1)
            left, last = self.joined(left, symbol, right, last), symbol
        self.depth -= 1
        return left

    def joined(self, left: Any, symbol: str, right: ast.expr, last: str) -> ast.expr:
        if symbol in _LOGIC:
            return ast.BoolOp(_LOGIC[symbol](), [*(left.values if last == symbol else [left]), right])
        if symbol in _INFIX:
            return ast.Call(ast.Name(symbol), [left, right], [])
        if symbol in _ARITHMETIC:
            return ast.BinOp(left, _ARITHMETIC[symbol](), right)
        if last in COMPARISONS:
            raise self.unreadable("Join comparisons with &, as in x > 1 & x < 5.")
        return ast.Compare(left, [COMPARISONS[symbol]()], [right])

    def operand(self) -> ast.expr:
        token = self.take()
        if token in _PREFIXES:
            operator, level = _PREFIXES[token]
            return ast.UnaryOp(operator(), self.expression(_STRENGTH[level]))
        if token in ("(", "["):
            items, keywords = self.items(")" if token == "(" else "]")
            if keywords:
                raise self.unreadable("To compare two values, write ==.")
            if token == "[":
                return ast.List(items)
            return items[0] if len(items) == 1 and self.peek(-2) != "," else ast.Tuple(items)
        if token in _TRUTHS:
            return ast.Constant(_TRUTHS[token])
        if is_number(token):
            digits = token.removesuffix("L")
            return ast.Constant(int(digits) if digits.isdigit() and len(digits) < 300 else float(digits))
        if token[:1] in ("'", '"'):
            return ast.Constant(token[1:-1])
        if not is_name(token):
            raise self.unreadable("Write a single & for 'and'." if token == "&" else None)
        if may_be_constant(self.tokens, self.position - 1):
            return ast.Constant(CONSTANTS[token], kind=token)
        return self.named(token)

    def named(self, token: str) -> ast.expr:
        bare = token.strip("`")
        node: ast.expr = ast.Name(bare if is_plain_name(bare) else token)
        if self.peek() == "(":
            self.take()
            node = ast.Call(node, *self.items(")"))
        # R's scale() gives a matrix, whose only column its users take in this way.
        if function_name(node) == "scale" and [self.peek(ahead) for ahead in range(4)] == list("[,1]"):
            self.position += 4
        if self.peek() == "[":
            raise InputError(
                f"`{join_tokens(self.tokens)}` picks rows or columns with [ ], which a formula cannot do. "
                "Use the whole term, or choose the rows in the data."
            )
        return node

    def items(self, closing: str) -> tuple[list[ast.expr], list[ast.keyword]]:
        items, keywords = [], []
        while self.peek() != closing:
            if is_name(self.peek()) and self.peek(1) == "=":
                name, _ = self.take(), self.take()
                keywords.append(ast.keyword(name.strip("`"), self.expression()))
            else:
                items.append(self.expression())
            if self.peek() != closing:
                self.expect(",")
        self.take()
        return items, keywords


class _Respelling(ast.NodeTransformer):
    """Turns what `ast.unparse` cannot write into names that hold R's spelling."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.Name(node.kind) if node.kind else node

    def visit_Call(self, node: ast.Call) -> Any:
        if (symbol := function_name(node)) not in _INFIX:
            return self.generic_visit(node)
        sides = [self.enclosed(side, symbol != ":") for side in node.args]
        return ast.Name((":" if symbol == ":" else f" {symbol} ").join(map(ast.unparse, sides)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not) or function_name(node.operand) not in _INFIX:
            return self.generic_visit(node)
        return ast.UnaryOp(node.op, self.enclosed(node.operand))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        if not isinstance(node.op, ast.Pow) or not {*map(function_name, (node.left, node.right))} & {*_INFIX}:
            return self.generic_visit(node)
        return ast.BinOp(self.enclosed(node.left), node.op, self.enclosed(node.right))

    def enclosed(self, node: ast.expr, bare_range: bool = False) -> ast.expr:
        """In brackets, if it has an operator."""
        symbol = function_name(node)
        is_compound = isinstance(node, ast.BinOp | ast.BoolOp | ast.Compare | ast.UnaryOp) or symbol in _INFIX
        respelled = self.visit(node)
        if is_compound and not (bare_range and symbol == ":"):
            return ast.Name(f"({ast.unparse(respelled)})")
        return respelled
