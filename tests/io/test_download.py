"""Downloads, from a server on the loopback interface."""

import bz2
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import sleepjax as sj

ARFF = b"@relation r\n@attribute id real\n@attribute kind {a,b}\n@attribute v real\n@data\n1,a,0.5\n2,b,0.25\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        self.send_response(self.server.status)
        self.send_header("Content-Length", len(self.server.files[self.path]) + self.server.withheld)
        self.end_headers()
        self.wfile.write(self.server.files[self.path])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, no_real_hosts):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.withheld, server.status = {}, [], 0, 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("SLEEPJAX_OPENML_URL", server.url)
        monkeypatch.setenv("SLEEPJAX_LIBSVM_URL", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def publish(server, number, arff, **fields):
    about = {"url": f"{server.url}/{number}.arff", "md5_checksum": hashlib.md5(arff).hexdigest(), **fields}
    server.files[f"/api/v1/json/data/{number}"] = json.dumps({"data_set_description": about}).encode()
    server.files[f"/{number}.arff"] = arff


def test_libsvm_name_is_downloaded_once(server):
    server.files["/covtype.libsvm.binary.scale.bz2"] = bz2.compress(b"1 1:0.5\n2 2:1\n")
    for _ in range(2):
        data = sj.load_dataset("covtype")
        assert (data.name, data.positive, data.features.tolist()) == ("covtype", 2, [[0.5, 0], [0, 1]])
    assert len(server.requests) == 1


@pytest.mark.parametrize("source", ["openml:1471", "eye"])
def test_openml_uses_its_label_and_leaves_out_ids(server, source):
    publish(server, 1471, ARFF, default_target_attribute="kind", row_id_attribute="id")
    for _ in range(2):
        data = sj.load_dataset(source)
        assert (data.features.tolist(), data.labels.tolist()) == ([[0.5], [0.25]], ["a", "b"])
    assert len(server.requests) == 2


def test_openml_with_several_targets_asks_for_one_and_leaves_out_the_rest(server):
    publish(server, 7, ARFF, default_target_attribute="kind,v")
    with pytest.raises(sj.InputError, match=r"multi-target.*kind, v.*label="):
        sj.load_dataset("openml:7")
    assert sj.load_dataset("openml:7", label="kind").feature_names == ("id",)


def test_a_deactivated_set_says_so(server):
    publish(server, 7, ARFF, default_target_attribute="kind", status="deactivated")
    arff = server.files.pop("/7.arff")
    with pytest.raises(sj.InputError, match="OpenML has deactivated this data set"):
        sj.load_dataset("openml:7")
    server.files["/7.arff"] = arff
    assert "deactivated" in sj.load_dataset("openml:7").notes[0]


@pytest.mark.parametrize("status", [200, 412])
@pytest.mark.parametrize(
    "reply",
    [b'{"error":{"code":"111","message":"Unknown dataset"}}', b"<oml:error><oml:message>Unknown dataset</oml:message>"],
)
def test_openml_s_own_error_is_passed_on(server, status, reply):
    server.files["/api/v1/json/data/7"], server.status = reply, status
    with pytest.raises(sj.InputError, match=r"^openml:7: OpenML answers: 'Unknown dataset'\.$"):
        sj.load_dataset("openml:7")


def test_a_faulty_file_is_not_called_a_failed_download(server):
    publish(server, 7, ARFF + b"3,c,1\n")
    with pytest.raises(sj.InputError, match=r"^openml:7: line 8 has 'c'"):
        sj.load_dataset("openml:7")


def test_cifar_is_principal_components_of_horses_and_ships(server):
    pixels, animals = np.random.default_rng(0).integers(0, 256, (200, 30)), np.arange(200) % 10
    lines = [f"@attribute a{index} integer" for index in range(30)] + [
        "@attribute class {0,1,2,3,4,5,6,7,8,9}",
        "@data",
    ]
    lines += [",".join(map(str, row)) for row in np.column_stack([pixels, animals])]
    publish(server, 40927, "\n".join(lines).encode())
    data, kept = sj.load_dataset("cifar"), np.isin(animals, (7, 8))
    left, scales, _ = np.linalg.svd((pixels[kept] - pixels[kept].mean(axis=0)) / 255, full_matrices=False)
    np.testing.assert_allclose(np.abs(data.features), np.abs(left * scales)[:, :25], atol=1e-8)
    assert data.labels.tolist() == [1, -1] * 20


@pytest.mark.parametrize("fault", ["absent", "cut short", "web page"])
def test_failure_says_where_to_get_the_file_and_caches_nothing(server, tmp_path, fault):
    rows = b"0 1:0.5\n1 1:2\n"
    if fault != "absent":
        server.files["/svmguide1"] = rows if fault == "cut short" else b"<html>\n<p>Please sign in</p>\n</html>\n"
    server.withheld = 10 * (fault == "cut short")
    with pytest.raises(sj.InputError, match=f"could not download {server.url}/svmguide1.*pass its path"):
        sj.load_dataset("guide")
    assert not list((tmp_path / "cache").iterdir())
    server.files["/svmguide1"], server.withheld = rows, 0
    assert len(sj.load_dataset("guide")) == 2


def test_checksum_is_checked(server):
    publish(server, 5, ARFF, md5_checksum="0" * 32)
    with pytest.raises(sj.InputError, match=r"checksum.*/d/5"):
        sj.load_dataset("openml:5")


def test_folder_is_never_followed_by_a_download(server, write, tmp_path):
    write("0 1:0.5\n1 1:2\n", "SVMGUIDE1")
    assert sj.load_dataset("guide", folder=tmp_path).name == "guide"
    with pytest.raises(sj.InputError, match=r"no file skin\.txt"):
        sj.load_dataset("skin", folder=tmp_path)
    assert not server.requests
