"""With a real CPU build of PyTorch, and the kernels of tests/fixtures/launch."""

import copy
import io

import kpm
import pytest
import torch

PACKAGE = kpm.load("test/launch")
KERNEL = PACKAGE.kernel("scale")
scale_into = kpm.torch.op(KERNEL, "test::scale_into", grid=1)
scale = kpm.torch.op(
    KERNEL,
    "test::scale",
    grid=lambda n: (n + 255) // 256,
    computed={"n": lambda x: x.numel(), "y": lambda x: torch.empty_like(x)},
    backward=lambda a, grad_y: {"x": scale(a, grad_y)},
)


def test_the_schema_says_what_is_written():
    assert "(SymInt n, float a, Tensor x, Tensor(a3!) y) -> ()" in str(scale_into._schema)
    assert "(float a, Tensor x) -> Tensor" in str(scale._schema)


def test_opcheck_passes():
    torch.library.opcheck(scale_into, (4, 2.0, torch.randn(4), torch.zeros(4)))
    for x in (torch.randn(3, 4), torch.randn(3, 4).t(), torch.randn(0)):
        torch.library.opcheck(scale, (2.0, x.requires_grad_()))


def test_a_whole_graph_compiles_with_its_gradient():
    @torch.compile(fullgraph=True, dynamic=True)
    def model(x):
        y = torch.zeros_like(x)
        scale_into(x.numel(), 10.0, x.detach(), y)
        return (scale(3.0, x + 1) + y).sum()

    for size in (4, 7):
        x = torch.ones(size, requires_grad=True)
        total = model(x)
        total.backward()
        assert total == 16 * size and (x.grad == 3).all()


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_a_plain_launch_works_inside_a_compiled_function():
    @torch.compile(backend="aot_eager")
    def model(x):
        y = torch.zeros_like(x)
        KERNEL[1, 1](x.numel(), 2.0, x + 1, y)
        return y + 1

    assert [model(torch.ones(size)).tolist() for size in (1, 2)] == [[5], [5, 5]]


@pytest.mark.parametrize("launch", [KERNEL[1, 1], scale_into])
def test_gradients_are_never_silently_wrong(launch):
    weight, y = torch.nn.Parameter(torch.ones(4)), torch.ones(4)
    with pytest.raises(kpm.ArgumentError, match="requires gradients"):
        launch(4, 2.0, weight, y)
    product = (weight * y).sum()
    with torch.no_grad():
        launch(4, 2.0, weight, y)
    assert (y == 2).all() and weight._version == 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
    with torch.inference_mode():
        launch(4, 2.0, weight, torch.ones(4))


def test_a_struct_s_fields_are_arguments():
    fixed = {f"{key}_{name}": 0 for key, names in (("v", "xyz"), ("m", "abc")) for name in names}
    computed = fixed | {
        "p_count": lambda p_data: p_data.numel(),
        "out": lambda p_data: p_data.new_empty(14, dtype=torch.float64),
    }
    structs = kpm.torch.op(PACKAGE.kernel("structs"), "test::structs", grid=1, computed=computed)
    arguments = (True, 1.5, [2, -3, 4], 5, torch.tensor([7.0, 8.0]), False, None)
    assert structs(*arguments)[6:].tolist() == [1, 1.5, 2, 4, 5, 8, 0, -1]
    torch.library.opcheck(structs, arguments)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"backward": dict}, "writes to its input `y`"),
        ({"computed": {"m": 1}}, "`m` is computed, but is none of n, a, x, y"),
        ({"computed": {"n": lambda z: z}}, "takes `z`"),
    ],
)
def test_mistakes_are_named(options, problem):
    with pytest.raises(kpm.ArgumentError, match=problem):
        kpm.torch.op(KERNEL, "test::mistaken", grid=1, **options)


def test_a_module_that_holds_a_kernel_is_copied_and_saved():
    module, file, y = torch.nn.Module(), io.BytesIO(), torch.ones(1)
    module.kernel = KERNEL
    torch.save(copy.deepcopy(module), file)
    file.seek(0)
    torch.load(file, weights_only=False).kernel[1, 1](1, 2.0, y, y)
    assert y == 2
