"""The aarch64 build under qemu, beside an x86-64 builder. No GPU takes part."""

import json
import shutil
import subprocess
import zipfile

import pytest
from conftest import ROOT, Machine, tool

FOR_THE_NODE = "--profile gh200@12.8 --profile aarch64@2.28"


@pytest.fixture
def node(tmp_path):
    return Machine(tmp_path, "aarch64")


def test_a_bundle_from_an_x86_builder_launches_from_python(builder, node):
    builder.run(f"""
        cd app && kpm install example/blas {FOR_THE_NODE}
        kpm bundle $SHARED/app.kbundle
        rm -r $SHARED/registry
    """)
    node.install_wheel()
    saxpy = "venv/bin/python $REPO/examples/python/saxpy.py"
    printed = node.run(saxpy, KPM_PROJECT=node.shared / "app.kbundle")
    assert printed == "saxpy on aarch64: all 100000 results are right\n"


def test_cpp_passes_structs_as_arms_compiler_does(builder, node):
    builder.run(f"""
        cd app && kpm install test/launch --profile aarch64@2.28
        kpm bundle $SHARED/bundle
        {tool("arm_cxx")} -std=c++17 -Wall -Werror $REPO/tests/fixtures/src/launch.cpp -o $SHARED/launch \
            -static-libstdc++ -I{node.prefix}/include -L{node.prefix}/lib -lkpm -Wl,-rpath,{node.prefix}/lib
    """)
    assert node.run("cd $SHARED/bundle && ../launch").startswith("cpu:0 is aarch64")


@pytest.mark.parametrize(("cpu", "target"), [("cortex-a53", "aarch64"), ("max", "aarch64+sve")])
def test_each_cpu_gets_and_runs_its_best_code(builder, node, cpu, target):
    node.variables["QEMU_CPU"] = cpu
    node.run("kpm registry add main $SHARED/registry")
    report = json.loads(node.run("kpm install example/blas --profile cpu --json 2>/dev/null"))
    assert [it["target"] for it in report["packages"][0]["profiles"][0]["code"]] == [target]
    assert "3 passed" in node.run("kpm test example/blas")


def test_a_node_installs_offline_what_an_x86_builder_fetched_into_their_store(builder, node):
    wheels = f"{tool('bitsandbytes')} {tool('arm_bitsandbytes')}"
    builder.variables["KPM_STORE"] = node.variables["KPM_STORE"] = node.shared / "store"
    builder.run(f"""
        kpm publish {wheels} --name example/bnb --allow paths --level 3 --registry $SHARED/registry
        cd app && kpm install example/bnb {FOR_THE_NODE}
        kpm bundle $SHARED/app.kbundle
        kpm slim {tool("arm_bitsandbytes")} --profile gh200@12.8 -o $SHARED/slim
        rm -r $SHARED/registry
    """)
    [slim] = (node.shared / "slim").iterdir()
    with zipfile.ZipFile(slim) as wheel:
        expected = {name: wheel.read(name) for name in wheel.namelist() if name.endswith(".so")}
    assert len(expected) > 5

    for name, source in [("store", "--locked --offline"), ("bundle", "$SHARED/app.kbundle")]:
        node.run(f"""
            python3 -m venv --without-pip {name} && cd {builder.home}/app
            kpm install {source} --profile gh200@12.8 --python ~/{name}
        """)
        [site] = node.home.glob(f"{name}/lib/*/site-packages")
        assert all((site / file).read_bytes() == data for file, data in expected.items())


def test_arm_slims_to_the_same_bytes(builder, node):
    script = f"""
        kpm slim {tool("arm_bitsandbytes")} --profile gh200@12.8 -o slim >/dev/null 2>&1
        kpm check slim/*.whl --profile gh200@12.8 --json
        sha256sum slim/*.whl
    """
    assert node.run(script) == builder.run(script)


def test_an_arm_server_takes_a_release_and_serves_it_to_both_cpus(builder, node):
    shutil.copytree(builder.home / ".local/share", node.home / ".local/share")
    token = node.run("kpm token create ci --registry $SHARED/registry --publish example 2>/dev/null")
    serve = node.command("exec kpm serve $SHARED/registry --public --listen 127.0.0.1:0 2>/dev/null")
    with subprocess.Popen(**serve, stdout=subprocess.PIPE) as server:
        try:
            url = server.stdout.readline().split()[-1]
            builder.run(f"""
                echo {token.strip()} | kpm login {url}
                cd blas && sed -i s/1.0.0/1.1.0/ kpm.toml && kpm publish --registry {url}
            """)
            script = f"""
                mkdir user && cd user && kpm registry add main {url} >/dev/null 2>&1
                kpm install example/blas {FOR_THE_NODE} >/dev/null 2>&1
                kpm store verify >/dev/null 2>&1
                cat kpm.lock
            """
            lock = node.run(script)
            assert '"1.1.0"' in lock
            assert lock == builder.run(script)
        finally:
            server.terminate()


def test_what_x86_stored_in_the_first_format_opens(node):
    for archive in (ROOT / "tests/golden/1/archives").iterdir():
        assert "is intact" in node.run(f"kpm verify {archive}")
