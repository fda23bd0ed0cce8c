"""A file that cannot be looked at is not a missing one. An overlong name shows it even to root."""

OVERLONG = "x" * 300


def test_settings_that_cannot_be_reached_are_not_passed_over(project):
    project.env["XDG_CONFIG_HOME"] = str(project.outside / OVERLONG)
    assert "abreast.toml" in project.fails("show")


def test_a_store_that_cannot_be_reached_is_not_an_empty_one(project):
    store = project.outside / OVERLONG / "runs.db"
    assert "cannot be used" in project.fails("show", "--store", store)
    assert "cannot be used" in project.fails("show", "1234", "--store", store)
