"""runtime/julia, over the release's libkpm."""

from conftest import ROOT, tool


def test_julia_loads_and_launches_on_the_cpu_and_pocl(builder):
    builder.variables["OCL_ICD_VENDORS"] = tool("pocl_7")
    builder.run("cd app && kpm install example/blas test/launch -p cpu -p opencl -p sm_90@13.0")
    package = ROOT / "runtime/julia"
    printed = builder.run(
        f"cd app && {tool('julia')} --project={package} {package}/test/runtests.jl"
    )
    assert "launching on cpu" in printed
    assert "launching on opencl" in printed
