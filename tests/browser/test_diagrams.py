"""The real Graphviz and the real Mermaid read the graph, and show each name as it is."""

import shutil
import subprocess
import tarfile
from xml.etree import ElementTree


def shown(odd_ids):
    return {f"test_x.py::test_a[{text}]".replace("\n", "\\n") for text in odd_ids}


def test_graphviz(odd, odd_ids):
    odd.run("--depends-graph=g.dot")
    svg = subprocess.run(["dot", "-Tsvg", odd.root / "g.dot"], capture_output=True, check=True, timeout=60)
    texts = {element.text for element in ElementTree.fromstring(svg.stdout).findall(".//{*}text")}
    assert texts >= shown(odd_ids) | {"failed", "blocked", "passed", "after", "cleanup"}
    assert svg.stderr == b"" and b'fill="#fbdcdc"' in svg.stdout


def test_mermaid(odd, odd_ids, tab, tmp_path):
    odd.run("--depends-graph=g.mmd")
    subprocess.run(
        [shutil.which("npm"), "pack", "--silent", "mermaid@11"], cwd=tmp_path, check=True, timeout=300
    )
    with tarfile.open(next(tmp_path.glob("mermaid-*.tgz"))) as package:
        tab.add_script_tag(content=package.extractfile("package/dist/mermaid.min.js").read().decode())
    render = "async (text) => { document.body.innerHTML = (await mermaid.render('graph', text)).svg }"
    tab.evaluate(render, (odd.root / "g.mmd").read_text(encoding="utf-8"))
    labels = [text.partition("\n")[0] for text in tab.locator(".node .nodeLabel p").all_inner_texts()]
    assert set(labels) >= shown(odd_ids), labels
    assert (tab.locator(".node.failed").count(), tab.locator(".node.blocked").count()) == (1, 2)
