import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from hypothesis import settings

import tokenmill.tasks  # noqa: F401 (it turns telemetry off, and must come before Prefect)
from support import ROOT, absent, example_texts
from tokenmill.locks import locked

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory):
    """A folder that all of pytest's processes see."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base


@pytest.fixture(scope="session", autouse=True)
def _no_settings_of_the_user(common_folder):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("TOKENMILL_STORE", "PREFECT_API_URL", "PREFECT_PROFILE", "PREFECT_API_KEY"):
            patch.delenv(name, raising=False)
        patch.setenv("PREFECT_HOME", str(common_folder / "prefect-home"))
        patch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield


@pytest.fixture(scope="session")
def data():
    """Real text, which is kept outside the project."""
    folder = Path(os.environ.get("TOKENMILL_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        absent(f"no real text at {folder}; set TOKENMILL_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def hub():
    """`hub(repo, file)` gives the local path of a file from the Hub."""
    from huggingface_hub import HfApi, hf_hub_download

    try:
        HfApi().model_info("openai-community/gpt2", timeout=10)
    except Exception as error:
        absent(f"the Hub cannot be reached ({type(error).__name__})")
    return lambda repo, file="tokenizer.json": Path(hf_hub_download(repo, file))


@pytest.fixture(scope="session")
def small_bpe(tmp_path_factory):
    """The folder of a 600-token byte-level BPE, made without tokenmill."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(example_texts(), trainer)
    folder = tmp_path_factory.mktemp("small-bpe")
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"}'
    )
    return folder


@pytest.fixture(scope="session")
def prefect_server(common_folder, tmp_path_factory):
    """The API address of a real Prefect server. Pass it to a command as PREFECT_API_URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/api"
    environment = {
        **os.environ,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    }
    start = ["-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    log = tmp_path_factory.mktemp("server") / "log"
    (home := Path(os.environ["PREFECT_HOME"])).mkdir(exist_ok=True)
    with log.open("w") as out, locked(home / "tokenmill-start.lock"):
        server = subprocess.Popen([sys.executable, *start], env=environment, stdout=out, stderr=out)
        deadline = time.monotonic() + 240
        while not _answers(f"{url}/health"):
            if server.poll() is not None or time.monotonic() > deadline:
                server.kill()
                pytest.fail(f"Prefect's server did not start:\n{log.read_text()}")
            time.sleep(0.2)
    yield url
    server.terminate()
    server.wait(60)


def _answers(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5).close()
    except OSError:
        return False
    return True
