//! Gate mode's protocols, between honest parties and with each in turn cheating.

mod cheating_devices;
mod cheating_terminals;
mod enrollment;
mod packing;
mod scene;
