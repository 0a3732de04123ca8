from tests.support.templates.engine import TemplateEngine

__all__ = ["TemplateEngine"]
