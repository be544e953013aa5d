"""Simulators: the protocol, the FASTEXPR language and the adapters."""
