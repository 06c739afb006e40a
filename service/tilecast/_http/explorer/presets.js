// The first is what the page shows when its address names no transfer.

const preset = (name, src_format, dst_format, src_shape, note, more = {}) => ({
  name,
  note,
  fields: { src_format, dst_format, src_dtype: "float16", src_shape, ...more },
});

export const PRESETS = [
  preset("FRACTAL_NZ", "ND", "FRACTAL_NZ", "20,40",
    "The matrix is padded and cut into tiles of 16 × 16. Tiles are stored down each column first " +
    "(A, B, C…: the N), and the elements of a tile along each row (the Z)."),
  preset("FRACTAL_ZZ", "ND", "FRACTAL_ZZ", "20,40",
    "As FRACTAL_NZ, but tiles are stored along each row, as their elements are."),
  preset("NC1HWC0", "NCHW", "NC1HWC0", "1,3,2,2",
    "Channels go innermost, in blocks of 16, so three channels leave 13 slots of padding at " +
    "every pixel."),
  preset("NHWC", "NCHW", "NHWC", "1,3,4,4",
    "One plane for each channel becomes one run of channels for each pixel."),
  preset("FRACTAL_Z", "NCHW", "FRACTAL_Z", "20,12,1,3",
    "Convolution weights: for each place in the kernel, tiles of 16 output channels (n) by 16 " +
    "input channels (c)."),
  preset("Grouped FRACTAL_Z", "NCHW", "FRACTAL_Z:groups=4", "16,4,1,2",
    "Small groups share a tile, along its diagonal."),
  preset("FRACTAL_Z_C04", "NCHW", "FRACTAL_Z_C04", "8,3,2,3",
    "For a first layer: channels are padded to 4, not 16, so four kernel places share a row."),
  preset("oneDNN tag", "NCHW", "nChw8c", "1,12,2,3",
    "A tag spells a layout out: n, then blocks of c, h, w, and 8 channels innermost."),
  preset("int4 weights", "ND", "FRACTAL_NZ", "20,64",
    "A tile's row is 32 bytes, which is 64 values of 4 bits.", { src_dtype: "int4" }),
  preset("Large matrix", "ND", "FRACTAL_NZ", "4096,11008",
    "A large tensor shows a window: the same elements on both sides."),
];
