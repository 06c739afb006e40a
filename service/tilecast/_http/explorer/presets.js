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
  preset("Camera frame", "NHWC:pitch=16", "NCHW", "1,5,4,3",
    "BGR pixels, in rows that are padded to 16 bytes, become normalised RGB planes in one pass.",
    { src_dtype: "uint8", dst_dtype: "float16", flip: "C", mean: "123.7,116.3,103.5",
      std: "58.4,57.1,57.4" }),
  preset("NPU output", "NC1HWC2:c0=4:w_stride=4", "NCHW", "1,2,2,3,4",
    "int8 in blocks of 4 channels, with room for 4 pixels in a row of 3, becomes real values.",
    { src_dtype: "int8", dst_dtype: "float32", logical_shape: "1,6,2,3", src_scale: "0.09",
      src_zero_point: "-128" }),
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
  preset("Block scales", "ND", "", "4,16",
    "Packed 4-bit values, two to a byte. Each block of 2 × 8 has its own scale.",
    { src_dtype: "int4_x2", dst_dtype: "float16", src_scale: "0.5,0.25,2,4", scale_block: "2,8" }),
  preset("Large matrix", "ND", "FRACTAL_NZ", "4096,11008",
    "A large tensor shows a window: the same elements on both sides."),
];
