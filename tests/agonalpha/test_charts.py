import math
import re
from xml.etree import ElementTree

import numpy as np

from agonalpha import Pnl, charts


def drawn(chart):
    """The points of the last path, and each label's place."""
    svg = ElementTree.fromstring(chart.svg("title"))
    points = re.findall(r"(-?\d+) (-?\d+)", svg.findall(".//path")[-1].get("d"))
    labels = {text.text: (text.get("x"), text.get("y")) for text in svg.iter("text")}
    return np.array(points, int).tolist(), labels


def test_charts_put_each_value_where_their_axis_says():
    plot = charts.progress_chart([100, 200, 300, 400], [1.0, 3.0, 2.0, 4.0], [True, False, False, False])
    points, labels = drawn(plot)
    assert points == [[250, 750], [500, 750], [500, 250], [1000, 250], [1000, 0], [1000, 0]]
    assert (labels["3"][1], labels["200"][0]) == ("25.0%", "50.0%")


def test_a_drawdown_of_one_day_survives_the_thinning_of_a_long_curve():
    values = np.zeros(5000, np.float32)
    values[[2501, 2502]] = -1e6, 1e6
    plot = charts.drawdown_chart(Pnl(np.datetime64("2000-01-01") + np.arange(5000), values))
    assert math.isclose(plot.series[-1].y.min(), -0.1)
    assert drawn(plot)[1]["-10%"][1] == "100.0%"


def test_words_in_a_file_of_charts_stay_text():
    words, line = '<b>"&', np.arange(3)
    chart = charts.Chart([charts.Series(line, line, "colour0", words)], *[charts.Axis(0, 2, [(1, words)])] * 2)
    svg = ElementTree.fromstring(charts.svg_file(words, [(words, chart, 100)]))
    assert [text.text for text in svg.findall(".//{*}text")] == [words] * 4
    assert svg.find(".//{*}path").get("aria-label") == words
