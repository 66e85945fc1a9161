//! Reads AMDGPU code objects: descriptors, metadata, bundles and line tables.
