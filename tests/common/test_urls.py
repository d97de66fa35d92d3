from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_pano.common.urls import Url, without_secrets

passwords = st.lists(st.text("@/#?:&+!$'é", max_size=2), min_size=3, max_size=3).map("Zq".join)


@given(passwords, st.sampled_from(["cam.local", "10.0.0.7:554", "[::1]:8554"]), st.sampled_from(["", "/a/b", "/s?x=1"]))
def test_any_password_is_handed_on_whole_and_never_shown(password, host, rest):
    text = f"rtsp://admin:{password}@{host}{rest}"
    url = Url.parse(text)
    if url.host:
        parts = urlsplit(url.full)
        assert (parts.username, unquote(parts.password), parts.netloc.split("@")[1]) == ("admin", password, host)
        assert str(url) == f"rtsp://{host}{rest.partition('?')[0]}"
    else:
        assert "@" in password and set("/?#") & set(password)
    for message in (repr(url), without_secrets(f"cannot open '{text}': no"), without_secrets(f"/x/{Path(text)} is")):
        assert "Zq" not in message


@pytest.mark.parametrize(
    "text",
    [
        "http://cam/video.cgi?user=admin&pwd=Zq",
        "http://cam/video.cgi?pwd=Zq@Zq",
        "rtsp://cam:554/user=admin_password=Zq_channel=1.sdp",
        "rtsp://admin:Zq%40Zq@cam/",
        "rtsp://admin:Zq",  # cut off by whoever quoted it
        "admin:Zq@cam/stream",
        "127.0.0.1/v.cgi?user=admin&pwd=Zq",
        "rtspsrc user-id=admin user-pw=Zq",
    ],
)
def test_other_places_for_a_password(text):
    assert "Zq" not in without_secrets(f"{text} does not exist")
    assert "Zq" not in str(Url.parse(text))


@pytest.mark.parametrize(
    "rest", ["admin:pw@cam/live@1", "cdn/live_1@123/a.m3u8", "admin:1234#a=b@cam/s", "admin:Pa@ss?x=1@cam/s"]
)
def test_a_url_with_two_readings_has_no_host(rest):
    assert str(Url.parse(f"rtsp://{rest}")) == "rtsp://"


def test_what_is_not_ascii_is_percent_encoded():
    assert Url.parse("http://a:é\udcff@cam/my clip%21?x=é&y").full == "http://a:%C3%A9%FF@cam/my%20clip%21?x=%C3%A9&y"


@pytest.mark.parametrize("text", ["see http://127.0.0.1:8360/ now", "https://a.org/b#c: no", "rtsp://cam:554/a: lost"])
def test_harmless_text_stays(text):
    assert without_secrets(text) == text
