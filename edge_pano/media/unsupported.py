"""Files that cameras write and that cannot be read as they are, each with the way out."""

BARE_STREAM = "a bare stream has no timestamps; wrap it, with its frame rate: ffmpeg -r 30 -i IN -c copy OUT.mp4"
ADVICE = {
    ".360": "GoPro's format is its own kind of cube map; export an equirectangular .mp4 from GoPro's player",
    **dict.fromkeys([".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"], BARE_STREAM),
    **dict.fromkeys([".heic", ".heif", ".avif", ".jxl", ".dng", ".gpr", ".exr", ".hdr"], "convert it to JPEG or PNG"),
    ".gif": "convert it to PNG, or to a video: ffmpeg -i IN.gif OUT.mkv",
}
