//! A simulated AMD GPU for doorbell that checks launch logic.
