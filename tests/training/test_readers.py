from dcbm.training.readers import error_rates_in


def test_two_readers_are_compared_however_each_writes(tmp_path):
    one = ["image,veil,network,reader", *(f"im/{row}.png,yes,typical,A" for row in range(9))]
    other = ["Reader;NETWORK;Veil;file"]
    other += [f"B;{'absent' if row < 4 else 'Typical.'};{['１', '1.0e+00'][row % 2]};im\\{row}.png" for row in range(9)]
    for name, lines in {"one": one, "other": other}.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    assert error_rates_in([tmp_path / "one.csv", tmp_path / "other.csv"]) == {"veil": 0.05, "network": 0.45}
