from .scripted import SCRIPTED

KINDS = SCRIPTED


def test_ours(halprof, kind, planted):
    halprof(kind(**planted))
