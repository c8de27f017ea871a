"""Counting the kernels, memory traffic and host waits of a program that XLA compiled for a GPU."""

import dataclasses
import math
import re

import numpy as np

NO_KERNEL = {"after-all", "bitcast", "constant", "get-tuple-element", "parameter", "tuple"}
PASSES_THROUGH = {"bitcast", "convert", "reshape"}
READS_A_PART = {"dynamic-slice", "gather", "slice"}
UPDATE_AT = {"dynamic-update-slice": 1, "scatter": 2}  # the operand that is written in place
# The named scope of branches that correlated, well-posed data does not take.
NOT_TAKEN = re.compile(r'op_name="[^"]*/fallback[/"]')


@dataclasses.dataclass
class Counts:
    bytes: float = 0
    kernels: int = 0
    waits: int = 0

    def add(self, other: "Counts", times: int = 1) -> None:
        self.bytes += times * other.bytes
        self.kernels += times * other.kernels
        self.waits += times * other.waits


@dataclasses.dataclass
class Instruction:
    kind: str
    bytes: int
    operands: list["Instruction"]
    text: str
    users: list["Instruction"] = dataclasses.field(default_factory=list)

    def called(self, key: str) -> str:
        return re.findall(rf"{key}=%([\w.-]+)", self.text)[0]

    def written(self) -> int:
        """As the result of a fused kernel."""
        if self.kind in ("tuple", "bitcast"):
            return sum(operand.written() for operand in self.operands)
        return self.operands[UPDATE_AT[self.kind]].bytes if self.kind in UPDATE_AT else self.bytes

    def read(self) -> float:
        """How much of this value its users in a fused kernel take; infinite for all of it."""

        def by(user: Instruction) -> float:
            if user.kind in PASSES_THROUGH:
                return user.read()
            if user.operands[0] is self and user.kind in (*READS_A_PART, *UPDATE_AT):
                return min(user.bytes, user.read()) if user.kind in READS_A_PART else 0
            return math.inf

        return sum(map(by, self.users)) if self.users else math.inf


def _bytes(types: str) -> int:
    found = 0
    for kind, sizes in re.findall(r"\b(pred|[fsu]\d+)\[([\d,]*)\]", types):
        width = 1 if kind == "pred" else int(kind[1:]) // 8
        if kind != "s8":  # a library's workspace
            found += width * int(np.prod([int(size) for size in sizes.split(",") if size]))
    return found


class Module:
    def __init__(self, text: str) -> None:
        self.computations: dict[str, list[Instruction]] = {}
        for entry, name, body in re.findall(
            r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S
        ):
            self.computations["" if entry else name] = self._instructions(body)

    @staticmethod
    def _instructions(body: str) -> list[Instruction]:
        """With the result last."""
        known: dict[str, Instruction] = {}
        pattern = r"^ *(ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\(([^)]*)\)(.*)$"
        for root, name, types, kind, inside, rest in re.findall(pattern, body, re.M):
            operands = [known[n] for n in re.findall(r"%([\w.-]+)", inside) if n in known]
            known[name] = new = Instruction(kind, _bytes(types), operands, f"({inside}){rest}")
            for operand in {id(operand): operand for operand in operands}.values():
                operand.users.append(new)
            if root:
                last = new
        return [i for i in known.values() if i is not last] + [last]

    def count(self, name: str = "") -> Counts:
        """A loop whose length depends on the data counts as one trip."""
        found = Counts()
        for instruction in self.computations[name]:
            if instruction.kind == "conditional":
                found.add(self._branch(instruction))
                found.waits += 1
            elif instruction.kind == "while":
                trips = re.findall(r'known_trip_count":\{"n":"(\d+)', instruction.text)
                found.add(self.count(instruction.called("body")), int(trips[0]) if trips else 1)
                found.waits += 0 if trips else 2
            elif instruction.kind == "call":
                found.add(self.count(instruction.called("to_apply")))
            elif instruction.kind not in NO_KERNEL and not instruction.kind.endswith("-done"):
                found.add(Counts(self._traffic(instruction), 1))
        return found

    def _branch(self, conditional: Instruction) -> Counts:
        """The costliest among those that correlated data can take."""
        names = [n for n in re.findall(r"%([\w.-]+)", conditional.text) if n in self.computations]
        taken = [
            n for n in names if not any(NOT_TAKEN.search(i.text) for i in self.computations[n])
        ]
        if not taken:  # XLA has copied a fallback's name into the branch that skips it
            return self.count(names[0])
        return max(map(self.count, taken), key=lambda counts: counts.bytes)

    def _traffic(self, kernel: Instruction) -> float:
        if kernel.kind not in ("fusion", "fusion-start"):
            return kernel.bytes + sum({id(o): o.bytes for o in kernel.operands}.values())
        body = self.computations[kernel.called("calls")]
        return body[-1].written() + sum(
            min(i.read(), i.bytes) for i in body if i.kind == "parameter"
        )
