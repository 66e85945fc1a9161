//! Write AMD GPU (HSA) launch code once.
