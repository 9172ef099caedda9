import pytest
from support.build_paths import ROOT


@pytest.fixture(name="tarball")
def find_tarball(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "cmake")
    import fetch_caffe

    source = fetch_caffe.find_source()
    if source.is_dir():
        pytest.skip("CAFFE_SOURCE is a directory")
    return source
