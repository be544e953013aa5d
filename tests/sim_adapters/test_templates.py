"""Templates whose choices nest."""

from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.fastexpr import LOCAL_OPERATORS
from sim_adapters.templates import read_template


def test_a_nested_dataset_is_not_averaged_inside_a_vector_operator():
    catalogue = Catalogue({"v": Field("v", "VECTOR", dataset="a")}, LOCAL_OPERATORS)
    assert read_template("vec_sum({w, {dataset:a}})", catalogue).expand() == ["vec_sum(w)", "vec_sum(v)"]
    assert read_template("rank({w, {dataset:a}})", catalogue).expand() == ["rank(w)", "rank(vec_avg(v))"]
