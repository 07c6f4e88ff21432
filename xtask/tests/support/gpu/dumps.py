"""Builds CUDA core dumps from their public layout, around a cubin from `ptxas`.

`python3 -m gpu.dumps build` writes some, and `fuzz` has shardwatch read damaged copies.
"""

import json
import os
import random
import re
import struct
import subprocess
import sys
from pathlib import Path

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
FIRST_USER_TYPE = 0x80000000
CODE, DEVICES, CONTEXTS, PROCESSORS, GRIDS, BLOCKS, WARPS, THREADS, MODULES = (
    FIRST_USER_TYPE + kind for kind in (7, 9, 10, 11, 12, 13, 14, 15, 16)
)
STRINGS, RELOCATIONS_WITH_ADDENDS, RELOCATIONS = 3, 4, 9
MANY_SECTIONS = 0xFF00
ILLEGAL_ADDRESS, MISALIGNED_ADDRESS = 14, 6
SCATTER, WAIT = "_Z7scatterIfEvPT_", "wait_for_flag"


class Cubin:
    """With the addresses that a driver gives it as it loads it."""

    def __init__(self, path):
        self.bytes = bytearray(Path(path).read_bytes())
        header = HEADER.unpack_from(self.bytes)
        places = [header[6] + index * SECTION.size for index in range(header[12])]
        sections = [list(SECTION.unpack_from(self.bytes, at)) for at in places]
        names = self.bytes[sections[header[13]][4] :]
        self.functions = {}
        for index, section in enumerate(sections):
            name = names[section[0] :].partition(b"\0")[0].decode()
            if name.startswith(".text."):
                section[3] = 0x7F00_0000_0000 + (index << 16)
                self.functions[name.removeprefix(".text.")] = section[3]
                SECTION.pack_into(self.bytes, places[index], *section)
        for section in sections:
            if re.match(rb"\.rela?\.debug_line\0", names[section[0] :]):
                self.relocate(section, sections)
        self.lines = self.read_lines()

    def relocate(self, table, sections):
        _, kind, _, _, start, size, symbols, target, _, step = table
        for at in range(start, start + size, step):
            offset, _, symbol = struct.unpack_from("<QII", self.bytes, at)
            entry = sections[symbols][4] + symbol * SYMBOL.size
            _, _, _, home, value, _ = SYMBOL.unpack_from(self.bytes, entry)
            if kind == RELOCATIONS_WITH_ADDENDS:
                value += struct.unpack_from("<q", self.bytes, at + 16)[0]
            place = sections[target][4] + offset
            struct.pack_into("<Q", self.bytes, place, sections[home][3] + value)

    def read_lines(self):
        """An address for each line, as another reader of DWARF finds it."""
        Path("loaded.cubin").write_bytes(self.bytes)
        command = ["readelf", "--debug-dump=decodedline", "loaded.cubin"]
        listing = subprocess.run(command, capture_output=True, text=True, check=False)
        rows = re.findall(r"^\S+ +(\d+) +(0x7f\w+)", listing.stdout, re.MULTILINE)
        by_address = {int(address, 16): int(line) for line, address in rows}
        return {line: address for address, line in reversed(by_address.items())}


class Dump:
    """A later driver makes each row `longer`."""

    def __init__(self, cubin, kernel, blocks, longer=0):
        self.longer = longer
        self.sections = [(0, b"", 0, 0, 0), (STRINGS, b"\0", 0, 0, 0)]
        self.devices = self.add(DEVICES, [bytes(72), bytes(72)])
        contexts = self.add(CONTEXTS, [bytes(40)], self.devices, 1)
        modules = self.add(MODULES, [struct.pack("<Q", 5)], contexts)
        self.sections.append((CODE, bytes(cubin.bytes), modules, 0, 0))
        handles = (9, 1, 2, cubin.functions[kernel], 5, 0, 0)
        sizes = (blocks, 2, 1, 64, 1, 1)
        grid = struct.pack("<7Q12I", *handles, 0, 0, 0, 0, *sizes, 0, 0)
        self.add(GRIDS, [grid], self.devices, 1)

    def add(self, kind, rows, parent=0, parent_row=0):
        rows = [row + b"\xff" * self.longer for row in rows]
        self.sections.append((kind, b"".join(rows), parent, parent_row, len(rows[0])))
        return len(self.sections) - 1

    def add_processor(self, exception=0, address=0):
        row = struct.pack("<4IQ", 0, 0, exception, bool(address), address)
        return self.add(PROCESSORS, [bytes(len(row)), row], self.devices, 1)

    def add_block(self, processor, index, warps):
        """Each warp is the address of its error, and each thread's own and exception.

        Only its last thread is active.
        """
        row = struct.pack("<Q4I", 9, *index, 0)
        block = self.add(BLOCKS, [row], processor, 1)
        rows = [
            struct.pack("<Q6I", error, 0, 0, 1 << len(threads) - 1, 0, bool(error), 0)
            for error, threads in warps
        ]
        table = self.add(WARPS, rows, block)
        for number, (_, threads) in enumerate(warps):
            rows = [
                struct.pack("<2Q8I", address, 0, lane, 32 * number + lane, 0, 0, *rest)
                for lane, (address, exception) in enumerate(threads)
                for rest in [(exception, 0, 0, 0)]
            ]
            self.add(THREADS, rows, table, number)

    def write(self, path):
        body = bytearray(HEADER.size)
        headers = bytearray()
        count = len(self.sections)
        has_many = count >= MANY_SECTIONS
        for kind, data, link, info, step in self.sections:
            size = count if has_many and not headers else len(data)
            headers += SECTION.pack(0, kind, 0, 0, len(body), size, link, info, 1, step)
            body += data + bytes(-len(data) % 8)
        identity = b"\x7fELF\x02\x01\x01\x33"
        layout = (HEADER.size, 0, 0, SECTION.size, 0 if has_many else count, 1)
        HEADER.pack_into(body, 0, identity, 4, 0xBE, 1, 0, 0, len(body), 0, *layout)
        Path(path).write_bytes(body + headers)


def build(architecture):
    source = Path(__file__).with_name("kernels.ptx")
    options = ["-lineinfo", "--gpu-name", architecture, "-o", "kernels.cubin"]
    subprocess.run(["ptxas", *options, source], check=True)
    cubin = Cubin("kernels.cubin")
    lines = cubin.lines

    fault = Dump(cubin, SCATTER, 4)
    healthy = (0, [(lines[3], 0)])
    faulty = (lines[5], [(lines[6], 0), (lines[6], ILLEGAL_ADDRESS)])
    fault.add_block(fault.add_processor(), (3, 1, 0), [healthy, faulty])
    fault.write("fault.dump")

    late = Dump(cubin, SCATTER, 4, longer=24)
    late.add_processor(MISALIGNED_ADDRESS, lines[5])
    late.write("late.dump")

    spinning = (0, [(lines[12], 0), (lines[11], 0)])
    at_barrier = (0, [(lines[12], 0)])
    for path, blocks in [("hang.dump", 4), ("large.dump", 14_000)]:
        hang = Dump(cubin, WAIT, 66_000, longer=8)
        processor = hang.add_processor()
        for block in range(blocks):
            hang.add_block(processor, (block, 0, 0), [spinning, spinning, at_barrier])
        hang.write(path)


def fuzz(count):
    generator = random.Random(26)
    originals = [Path(f"{name}.dump").read_bytes() for name in ("fault", "hang")]
    task = {"SHARDWATCH_ROLE": json.dumps({"ReadDump": "damaged.nvcudmp"})}
    answers = set()
    for number in range(int(count)):
        damaged = bytearray(generator.choice(originals))
        for _ in range(generator.choice([1, 8, 64])):
            length = generator.choice([1, 1, 4, 8])
            at = generator.randrange(len(damaged) - length)
            pieces = [bytes(length), b"\xff" * length, generator.randbytes(length)]
            damaged[at : at + length] = generator.choice(pieces)
        if number % 20 == 0:
            del damaged[generator.randrange(len(damaged)) :]
        Path("damaged.nvcudmp").write_bytes(damaged)
        read = subprocess.run(
            ["shardwatch"], env=os.environ | task, capture_output=True, check=False
        )
        assert read.returncode == 0, (number, read.stderr)
        answers.add(read.stdout)
    assert len(answers) > 10, "the damage has reached too little"


if __name__ == "__main__":
    {"build": build, "fuzz": fuzz}[sys.argv[1]](sys.argv[2])
