"""Where the first release documented `curve_rounds`."""

from dcbm.importance.betting.evidence import curve_rounds as curve_rounds
