"""The paper's recipe: learn the model's copy-or-compose choice, and transfer it to ordinary prompts."""
