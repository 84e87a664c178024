"""What programs may rely on. Add to public-surface.txt freely; a released line is never changed or removed.

To add what is new: python -m tests.release.surface
"""

from tests.release import surface


def test_the_public_names_settings_flags_and_routes_are_those_listed():
    listed, found = set(surface.LIST.read_text().splitlines()), set(surface.lines())
    assert sorted(listed - found) == [], "These were public, and are gone or changed."
    assert sorted(found - listed) == [], "These are public, and not yet listed."
