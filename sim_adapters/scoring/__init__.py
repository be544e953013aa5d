"""From daily profit to figures and checks, by BRAIN's definitions, for every simulator."""
