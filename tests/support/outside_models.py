"""Tiny models of other projects, with random weights. Each gives a model, its inputs and a call."""

import torch


def llama(width=32, layers=2, length=6):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers}
    config = LlamaConfig(vocab_size=64, num_attention_heads=4, num_key_value_heads=2, **sizes)
    return LlamaForCausalLM(config), torch.randint(64, (2, length)), lambda net, x: net(x).logits


def bert():
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    dropouts = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = BertConfig(vocab_size=64, num_attention_heads=4, **sizes, **dropouts)
    return BertForMaskedLM(config), torch.randint(64, (2, 6)), lambda net, x: net(x, x > 9).logits


def t5():
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    net = T5ForConditionalGeneration(T5Config(vocab_size=64, dropout_rate=0.0, **sizes))
    return net, torch.randint(64, (2, 6)), lambda net, x: net(x, decoder_input_ids=x).logits


def resnet(side=64):
    from torchvision.models import resnet18

    return resnet18(num_classes=4), torch.randn(4, 3, side, side), lambda net, x: net(x)


def vit():
    from torchvision.models import VisionTransformer

    net = VisionTransformer(16, 4, 2, 2, 16, 32, num_classes=4)
    torch.nn.init.normal_(net.heads.head.weight)
    return net, torch.randn(2, 3, 16, 16), lambda net, x: net(x)


def unet():
    from diffusers import UNet2DModel

    blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D")}
    blocks["up_block_types"] = ("AttnUpBlock2D", "UpBlock2D")
    net = UNet2DModel(
        8, block_out_channels=(16, 16), norm_num_groups=4, layers_per_block=1, **blocks
    )
    return net, torch.randn(2, 3, 8, 8), lambda net, x: net(x, 10).sample


TINY = llama, bert, t5, resnet, vit, unet


@torch.no_grad()
def infer(call, net, x):
    return call(net.eval(), x)


def train(call, net, x):
    optimizer = torch.optim.SGD(net.train().parameters(), lr=0.01, momentum=0.9)
    optimizer.zero_grad()
    (loss := call(net, x).square().mean()).backward()
    optimizer.step()
    return loss.detach(), list(net.parameters())
