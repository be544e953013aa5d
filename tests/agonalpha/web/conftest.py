from tests.agonalpha.web.runs import model_run

__all__ = ["model_run"]
