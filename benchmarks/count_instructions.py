"""Count the instructions of the pruned search's inner step, for processors that need not be here.

One step bounds 16 rows for 4 queries in 2 coordinates. A count is no timing. Add -v to see the code.
"""

import re
import sys
from unittest import mock

import numpy as np
from llvmlite import binding as llvm

from knncli import nearest
from knncli.jit import lowering, machine

PROCESSORS = {
    "AVX2": machine.Processor("x86_64-unknown-linux-gnu", "x86-64-v3", ""),
    "Apple M1": machine.Processor("arm64-apple-macosx", "apple-m1", ""),
}
MULTIPLY = re.compile(r"\t(vpmaddwd|[su]?ml[as]l?2?|[su]?mull?2?)[.\s]")


def assembly(processor):
    """Compile the kernel that a search in bytes runs."""
    rows = np.random.default_rng(0).integers(0, 256, (99, 64), np.uint8)
    with mock.patch.object(machine, "has_wide_registers", lambda: False):
        nearest(rows, rows, 1, search="pruned")
    (variant,) = [each for each in machine._loaded if each.kernel.__name__ == "search_tiles"]
    text, entry = lowering.to_llvm(variant, processor.triple, lambda: None)
    target = machine.target_machine(processor)
    text = re.sub(r'target triple = ".*"', f'target triple = "{processor.triple}"', text)
    text = re.sub(r'target datalayout = ".*"', f'target datalayout = "{target.target_data}"', text)
    return target.emit_assembly(machine.optimised(text, entry, target))


def inner_step(text):
    """Of the loops that have no branch inside, take the one that multiplies most."""
    loops = re.findall(r"^(\.?LBB\w+):\n((?:\t.*\n)*?\t\S+\t(?:\S+, )?\1\n)", text, re.MULTILINE)
    body = max((body for _, body in loops), key=lambda body: len(MULTIPLY.findall(body)))
    return [line for line in body.splitlines() if not line.startswith("\t.")]


if __name__ == "__main__":
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for name, processor in PROCESSORS.items():
        step = inner_step(assembly(processor))
        print(f"{name}: {len(step)} instructions", *step * ("-v" in sys.argv), sep="\n")
