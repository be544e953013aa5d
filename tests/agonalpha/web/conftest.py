from tests.agonalpha.web.runs import local_run, model_run

__all__ = ["local_run", "model_run"]
