"""Checks the numbers of OpenCL's SPIR-V capabilities against SPIR-V's grammar.

usage: spirv_tables.py spirv.core.grammar.json
"""

import json
import re
import sys
from pathlib import Path

table = (Path(__file__).parents[2] / "format/src/api/opencl/features.rs").read_text()
kinds = json.loads(Path(sys.argv[1]).read_text())["operand_kinds"]
numbers = {
    name: capability["value"]
    for capability in next(kind for kind in kinds if kind["kind"] == "Capability")["enumerants"]
    for name in [capability["enumerant"], *capability.get("aliases", [])]
}
rows = re.findall(r'\((\d+), "(\w+)", ', table)
wrong = [f"{name} is not {number}" for number, name in rows if numbers.get(name) != int(number)]
if wrong or len(rows) < 20:
    sys.exit("\n".join(wrong) or "the table was not found")
print(f"{len(rows)} numbers agree")
