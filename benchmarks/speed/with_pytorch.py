"""PyTorch's side, with the models of torchvision, timm and Transformers."""

import os
from pathlib import Path

import torch
import torchvision
from torch import nn
from torchvision.transforms import v2

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TIMM_MODELS = {
    "vit": "vit_small_patch16_224",
    "convnext": "convnext_tiny",
    "efficientnet": "efficientnet_b0",
}


class Dlrm(nn.Module):
    """Model Garden's small one. One table for all columns is PyTorch's faster form."""

    def __init__(self, rows):
        super().__init__()
        self.table = nn.Embedding(rows // 26 * 26, 8, sparse=True)
        self.bottom, self.top = _mlp(13, 64, 32, 8), _mlp(8 + 27 * 27, 64, 32, 1)[:-1]

    def forward(self, numbers, ids):
        return self.dense(numbers, self.table(ids))

    def dense(self, numbers, vectors):
        bottom = self.bottom(numbers.log1p())
        x = torch.cat([vectors, bottom[:, None]], 1)
        return self.top(torch.cat([bottom, (x @ x.mT).tril(-1).flatten(1)], 1))[:, 0]


def _mlp(*widths):
    pairs = zip(widths, widths[1:], strict=False)  # noqa: RUF007
    return nn.Sequential(*(x for pair in pairs for x in (nn.Linear(*pair), nn.ReLU())))


def eager(turns, model, batch, side=None, rows=None, layout=torch.contiguous_format, wrap=None):
    with torch.device(DEVICE):
        if model == "dlrm":
            net, loss = Dlrm(rows), nn.functional.binary_cross_entropy_with_logits
            ids = torch.randint(rows // 26, (batch, 26)) + torch.arange(26) * (rows // 26)
            inputs, labels = (torch.rand(batch, 13), ids), torch.rand(batch).round()
            dense = [*net.bottom.parameters(), *net.top.parameters()]
            optimizers = [torch.optim.Adam(dense), torch.optim.SGD(net.table.parameters(), 0.1)]
        else:
            inputs = (torch.randn(batch, 3, side, side).to(memory_format=layout),)
            labels, loss = torch.randint(1000, (batch,)), nn.functional.cross_entropy
            if model in TIMM_MODELS:
                import timm

                net = timm.create_model(TIMM_MODELS[model]).to(memory_format=layout)
                optimizers = [torch.optim.AdamW(net.parameters(), 1e-4, fused=True)]
            else:
                net = torchvision.models.resnet50().to(memory_format=layout)
                optimizers = [torch.optim.SGD(net.parameters(), 1e-4, 0.9, weight_decay=1e-4)]
    forward = net
    if wrap and model == "dlrm":  # PyTorch's compiler cannot take a sparse gradient.
        net.dense = wrap(net.dense)
    elif wrap:
        forward = wrap(net)

    def step():
        value = loss(forward(*inputs), labels)
        value.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return value.item()

    turns.take(step, parameters=sum(x.numel() for x in net.parameters()))


def channels_last(turns, **shape):
    eager(turns, **shape, layout=torch.channels_last)


def compiled(turns, **shape):
    eager(turns, **shape, layout=torch.channels_last, wrap=torch.compile)


def gpt2(turns, model, batch, tokens, wrap=None):
    import transformers

    with torch.device(DEVICE):
        config = transformers.GPT2Config(attn_pdrop=0, embd_pdrop=0, resid_pdrop=0, use_cache=False)
        net = transformers.GPT2LMHeadModel(config)
        ids = torch.randint(config.vocab_size, (batch, tokens))
    optimizer = torch.optim.AdamW(net.parameters(), 1e-4, fused=True)
    forward = wrap(net) if wrap else net

    def step():
        loss = forward(ids, labels=ids).loss
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    turns.take(step, parameters=sum(x.numel() for x in net.parameters()))


def gpt2_compiled(turns, **shape):
    gpt2(turns, **shape, wrap=torch.compile)


def generate(turns, name, prompt, tokens, compiles=False):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    net = transformers.AutoModelForCausalLM.from_pretrained(name).to(DEVICE)
    if compiles:
        net.generation_config.cache_implementation = "static"
        net.forward = torch.compile(net.forward, options={"freezing": True})

    def write():
        inputs = tokenizer(prompt, return_tensors="pt").to(DEVICE)
        ids = net.generate(**inputs, do_sample=False, min_length=tokens, max_length=tokens)
        return tokenizer.decode(ids[0])

    turns.take(write)


def generate_compiled(turns, **shape):
    generate(turns, **shape, compiles=True)


def predict(turns, name, calls, wrap=None):
    import timm
    from PIL import Image

    net = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    net = net.to(DEVICE, memory_format=torch.channels_last)
    forward = wrap(net) if wrap else net
    files = sorted(Path(os.environ["BENCH_JPEGS"]).rglob("*.jpg"))[:calls]

    @torch.inference_mode()
    def classify(file):
        image = prepare(Image.open(file).convert("RGB"))[None]
        return forward(image.to(DEVICE, memory_format=torch.channels_last)).softmax(1).tolist()

    turns.take(lambda: [classify(file) for file in files])


def predict_compiled(turns, **shape):
    predict(turns, **shape, wrap=lambda net: torch.compile(net, options={"freezing": True}))


def jpeg(turns, batch, side):
    steps = [v2.RandomResizedCrop(side), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    photos = torchvision.datasets.ImageFolder(os.environ["BENCH_JPEGS"], v2.Compose(steps))
    workers = len(os.sched_getaffinity(0))
    loader = torch.utils.data.DataLoader(
        photos, batch, True, num_workers=workers, persistent_workers=True
    )
    turns.take(lambda: sum(1 for _ in loader))
