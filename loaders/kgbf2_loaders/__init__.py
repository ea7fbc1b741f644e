"""The built-in file formats. Each subpackage exposes `LOADERS` through the `kgbf2.loaders` entry points."""
