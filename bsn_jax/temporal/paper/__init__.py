"""BSN as its paper describes it: TEM, PGM and PEM, trained one after the other."""
