//! What is added to a finding for the program's sake: advice in its terms, and whether ROCm is at fault.

pub(crate) mod advice;
pub(crate) mod known;
