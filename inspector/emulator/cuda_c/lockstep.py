"""Run a loop for all 32 lanes of a warp at once, so that the host's compiler can use vector instructions.

This serves loops of one basic block that only load and compute, as those of sums and dot products do. Each thread runs
the first pass alone, and waits at the backward branch. A whole warp then goes on together until a lane leaves the loop.
"""

from .ptx import Instruction, Label, Register
from .writer import Writer, storage_type

_TEMPLATE = """
static __attribute__((noinline)) s64 {name}(Launch *launch, Block *block, Warp *warp, s64 fuel) {{
    Window *const sites = launch->sites;
    char *const block_memory = block->memory;
    const u64 parameters = launch->parameters, shared_bytes = launch->shared_bytes;
    Thread *const threads = warp->threads;
    u64 addresses[32];
    {arrays}
    FOR_LANES {restore} END_LANES
    for (u32 leaving = 0; !leaving;) {{
        FOR_LANES {body} leaving |= !{guard}; END_LANES
        if (RARELY((fuel -= 32) < 0)) fuel = launch->refuel(threads);
    }}
    FOR_LANES {save} END_LANES
    return fuel;
}}
"""


class LockstepLoop(Writer):
    """Writes a second copy of a loop's body, in which each register is an array with an element for each lane."""

    def __init__(self, scalar: Writer, back_edge: Instruction) -> None:
        super().__init__(scalar.kernel, scalar.number)
        self._scalar, self.locals, self.carry = scalar, scalar.locals, scalar.carry
        self._name = f"loop_{scalar.number}_{len(scalar.steps)}"
        self._rows: list[str] = []
        self.instruction = back_edge
        self._guard = self.read(back_edge.guard or "", "pred")

    def register_name(self, register: Register) -> str:
        return f"lanes_{self.registers.setdefault(register, len(self.registers))}[lane]"

    def shared_pointer(self, address: str, nbytes: int) -> str:
        return self._row("LOAD_SHARED_ROW", f"(u32)({address})", nbytes)

    def mapped_pointer(self, address: str, nbytes: int) -> str:
        return self._row("LOAD_MAPPED_ROW", address, nbytes, self.kernel.new_site())

    def _row(self, macro: str, address: str, nbytes: int, *site: int) -> str:
        """Return C for the lane's place in a row, which holds what the 32 lanes load, side by side."""
        row = f"row_{len(self._rows)}"
        self._rows.append(f"ROW({nbytes}) {row}; {row}.values = 0;")
        load = f"{macro}({', '.join(map(str, (row, nbytes, *site)))});"
        self.emit(f"addresses[lane] = {address}; END_LANES {load} FOR_LANES")
        return f"({row}.values + lane * {nbytes})"

    def write_back_edge(self, back_edge: Instruction, head: Label) -> None:
        """Write the scalar loop's backward branch, which hands a whole warp over to this loop."""
        scalar, test, after = self._scalar, Label(), Label()
        scalar.instruction = back_edge
        scalar.place(test)
        scalar.emit(f"if (!{scalar.read(back_edge.guard or '', 'pred')}) goto {scalar.label_name(after)};", after)
        scalar.emit(f"USE_FUEL(); if (active_lanes != WHOLE_WARP) goto {scalar.label_name(head)};", head)
        scalar.stop("IN_STEP")
        # The first lane to resume runs the loop for all of them.
        run = f"if (lanes == WHOLE_WARP - 1) fuel = {self._name}(launch, block, warp, fuel);"
        scalar.emit(f"{run} goto {scalar.label_name(test)};", test, falls_through=False)
        scalar.place(after)

    def definition(self, saved: int) -> str:
        """Return the loop's C function. `saved` is the mask of the registers that are kept in the threads' frames."""
        written = 0
        for step in self.steps:
            written |= step.writes
        arrays, restore, save = list(self._rows), "", ""
        for register, bit in self.registers.items():
            # With bytes among words, the compiler picks narrower vectors for some loops, and their stores stall loads.
            arrays.append(f"{'u32' if register.type == 'pred' else storage_type(register.type)} lanes_{bit}[32];")
            if saved >> self._scalar.registers[register] & 1:
                in_frame, in_array = self._scalar.register_name(register), self.register_name(register)
                restore += f" {in_array} = {in_frame};"
                save += f" {in_frame} = {in_array};" if written >> bit & 1 else ""
        body = "\n".join(step.code for step in self.steps)
        return _TEMPLATE.format(
            name=self._name, arrays=" ".join(arrays), restore=restore, body=body, guard=self._guard, save=save
        )
