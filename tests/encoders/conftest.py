import pickle

import pytest

from tests.encoders.templates import mapper_for
from tests.tokenizing.samples import SMOLLM, bare
from wdsbuild.options.table import Recipe


@pytest.fixture(scope="module")
def mapper(tmp_path_factory):
    def make(source=None, tokenizer=None, handled=(), **options):
        file = tmp_path_factory.getbasetemp() / "template.jinja"
        file.write_text(source or "")
        recipe = Recipe(chat=True, chat_template=source and str(file), **options)
        return pickle.loads(pickle.dumps(mapper_for(recipe, tokenizer or bare(SMOLLM), handled)))

    return make
