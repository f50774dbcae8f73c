import json
from dataclasses import asdict

from benchmarks.runs.directory import RunDirectory
from benchmarks.tracking.media import find_saved_media
from benchmarks.tracking.workspace import build_sections
from lightning_modules.metrics.spec import MetricSpec
from tests.support.fake_runs import create_fake_run


def test_custom_metric_gets_panels_and_media_from_its_stored_spec():
    spec = MetricSpec("angle", "Angle", task_name="surface_normals", breakdown_key="angle_by_room")
    directory = create_fake_run("net", command=["densebench", "bench"])
    result = json.loads((directory / "result.json").read_text())
    result |= {"metrics": {"angle": 12.5}, "breakdown": {"angle_by_room": {"hall": 11.0}}}
    (directory / "result.json").write_text(json.dumps(result | {"metric_specs": [asdict(spec)]}))
    (directory / "history.csv").write_text("step,val/angle\n1,20\n")
    (directory / "pictures").mkdir()
    (directory / "pictures/a_surface_normals.png").touch()

    run = RunDirectory(directory)
    titles = [panel.title for section in build_sections([run]) for panel in section.panels]
    assert titles == ["Leaderboard: Angle", "Angle by room", "val/angle", "test/surface_normals_pictures"]
    assert list(find_saved_media(run.results[0])) == ["surface_normals_pictures"]
