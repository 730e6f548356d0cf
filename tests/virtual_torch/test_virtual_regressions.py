"""Regressions that are planted in a small language model, and must fail on a count."""

import pytest

from projects import failure, passes

HEADER = "import pytest, torch\nfrom torch import nn\n"
SOURCE = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(50, 16), nn.Linear(16, 48)
        self.norm, self.head = nn.LayerNorm(16), nn.Linear(16, 50)

    def forward(self, tokens):
        x = self.embed(tokens)
        q, k, v = self.mix(x)[:, None].chunk(3, -1)
        x = x + nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)[:, 0]
        pass  # forward
        return self.head(self.norm(x))

@torch.no_grad()
def decode(model, tokens):
    held = []
    for _ in range(4):
        logits = model(tokens)
        token = logits[:, -1:].argmax(-1)
        pass  # decode
        tokens = torch.cat([tokens, token], 1)
    return tokens

def train(model, optimizer, batch):
    pinned = batch.pin_memory()
    tokens = pinned.to("cuda", non_blocking=True)
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(tokens)[:, :-1].mT, tokens[:, 1:])
    loss.backward()
    optimizer.step()
    pass  # train

kept, batch = [], torch.arange(48).view(4, 12)

def test_decode(halprof):
    halprof(decode, Model().cuda(), batch.cuda())

def test_compiled(halprof):
    torch._dynamo.reset()
    halprof(torch.compile(Model().cuda()), batch.cuda())

def test_train(halprof):
    model = Model().cuda()
    halprof(train, model, torch.optim.AdamW(model.parameters()), batch)
"""
PLANTS = {
    "item": ("decode", "pass  # decode", "token[0].item()", "waits", None),
    "synchronize": ("decode", "pass  # decode", "torch.cuda.synchronize()", "waits", None),
    "non_blocking": ("train", ", non_blocking=True", "", "waits", "pinned.to"),
    "pin_memory": ("train", ".pin_memory()", "", "pageable", "pinned.to"),
    "foreach": ("train", "parameters())", "parameters(), foreach=False)", "launches", ".step()"),
    "activations": ("decode", "pass  # decode", "held.append(logits)", "peak", "logits ="),
    "losses": ("train", "pass  # train", "kept.append(loss)", "kept", "cross_entropy"),
    "break": ("compiled", "pass  # forward", "torch._dynamo.graph_break()", "graphs", None),
}


@pytest.mark.parametrize(("test", "old", "new", "count", "blamed"), PLANTS.values(), ids=PLANTS)
def test_it_fails_on_a_count_and_names_the_line(project, test, old, new, count, blamed):
    chosen = "--halprof-virtual-gpu", f"test_it.py::test_{test}"
    project.write(SOURCE, header=HEADER)
    passes(project.update(*chosen))
    assert "virtual GPU" in passes(project.check(*chosen))
    project.write(SOURCE.replace(old, new), header=HEADER)
    message = failure(project.check(*chosen))
    assert count in message
    assert project.line_of(blamed or new) in message


def test_a_stall_is_a_regression_though_it_copies_less(project):
    source = """
    def step(x, flag, tokens):
        flag.copy_(x.max() == 0, non_blocking=True); tokens.copy_(x, non_blocking=True)

    def test_it(halprof):
        pinned = torch.tensor(False).pin_memory(), torch.ones(1).pin_memory()
        halprof(step, torch.ones(1, device="cuda"), *pinned)
    """
    project.write(source, header=HEADER)
    passes(project.update("--halprof-virtual-gpu"))
    project.write(source.replace("flag.copy_(", "bool(x.max() == 0)  # "), header=HEADER)
    assert "More waits" in failure(project.check("--halprof-virtual-gpu"))


def test_the_readmes_example_and_its_output(project, pytestconfig):
    readme = (pytestconfig.rootpath / "README.md").read_text("utf-8")
    example, output = (
        readme.split(f"```{kind}\n")[1].split("```")[0] for kind in ("python", "text")
    )
    project.write(example, "test_decode.py", header="")
    passes(project.update("--halprof-virtual-gpu"))
    changed = example.replace("append(token)", "append(token.item())")
    project.write(changed, "test_decode.py", header="")
    assert failure(project.check("--halprof-virtual-gpu")) == output.strip()
