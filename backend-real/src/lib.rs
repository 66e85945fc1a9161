//! The doorbell runtime trait over ROCr, loaded at run time.
