"""Linking object code into the process."""

import subprocess
import sys

CROWDED = '''
import mmap
from llvmlite import binding as llvm
from abele.runtime import native
from abele.runtime.executable import NativeFunction

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
machine = llvm.Target.from_default_triple().create_target_machine(reloc="pic", codemodel="small")

def table_lookup(n):
    """A function whose code refers to a section of constants."""
    module = llvm.parse_assembly(f"""
        @table = private constant [8192 x i64] [{", ".join([f"i64 {n}"] * 8192)}]
        define i32 @f{n}(ptr %result, ptr %error, i64 %i) {{
            %at = getelementptr i64, ptr @table, i64 %i
            %value = load i64, ptr %at
            store i64 %value, ptr %result
            ret i32 0
        }}""")
    return NativeFunction(f"f{n}", machine.emit_object(module))

def reserve(size):
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0)

first, second = table_lookup(1), table_lookup(2)
native.load([first])
# Above 3 GiB of address space there is then a gap for the code, but none for the constants.
small = [reserve(4096) for _ in range(4096)]
large = reserve(3 << 30)
filling = [reserve(32 << 10) for _ in range(1024)]
del small[1000:1004]
print(native.as_callable(*native.load([second]), 1)(5))
'''


def test_code_finds_its_constants_in_a_crowded_address_space():
    ended = subprocess.run([sys.executable, "-c", CROWDED], capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("2\n", "")
