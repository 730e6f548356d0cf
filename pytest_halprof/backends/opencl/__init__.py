"""The PyOpenCL back end. Its modules import PyOpenCL, so they are loaded late."""
